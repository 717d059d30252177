"""Conversations with a model, and of a model with itself."""
