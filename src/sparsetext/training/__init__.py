"""Calibration and fine-tuning."""
