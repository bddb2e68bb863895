"""Keras layers, models, losses and training steps. No files."""
