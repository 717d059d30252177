"""The settings that `tune` tries."""
