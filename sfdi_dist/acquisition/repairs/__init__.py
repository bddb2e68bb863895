"""Mending a phase-stepped scan's frames, and leaving out what cannot be mended.

`mending` runs the steps, and each other file holds one. Frames that pass the checks are never touched.
"""
