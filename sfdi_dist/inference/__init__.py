"""The property estimator, the trained model and the mapper."""
