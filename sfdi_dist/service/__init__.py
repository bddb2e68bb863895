"""The HTTP service: routes, access and batches."""
