"""Hugging Face models and their folders."""
