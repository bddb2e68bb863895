"""Splits, metrics and the classical baseline."""
