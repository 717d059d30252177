"""The native distributions, their losses and sampling, on tensors alone."""
