"""Tissue outline, regions and distances. Arrays in, arrays out."""
