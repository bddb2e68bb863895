"""Simulated specimens and the virtual instrument."""
