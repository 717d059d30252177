"""A provider writes the samples of one kind of system. Each registers itself, in a file of this package."""
