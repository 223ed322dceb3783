"""The trainer: it runs retraining jobs, and judges their models."""
