"""Scoring decoders and models on real text."""
