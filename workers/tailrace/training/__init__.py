"""Retraining: when to start a job, how to run it, here or on Ray, and when its model has proved itself."""
