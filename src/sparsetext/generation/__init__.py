"""Sampling continuations."""
