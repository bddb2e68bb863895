"""Paths, atomic writes and the stored formats."""
