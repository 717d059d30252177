"""From data to the prompts that all systems get."""
