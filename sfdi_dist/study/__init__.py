"""The study file, scan readers and quality checks."""
