"""Entmax, its losses and sampling, on tensors alone."""
