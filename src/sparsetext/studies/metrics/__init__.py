"""Every metric, with its label, direction, needs and table beside its function."""
