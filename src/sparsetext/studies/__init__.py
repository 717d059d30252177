"""Comparing decoders and systems. `run.py` is the flow behind `study`, `evaluate`, `tune` and the demo."""
