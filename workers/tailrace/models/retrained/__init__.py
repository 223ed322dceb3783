"""The models that the trainer fits and sends to the workers."""
