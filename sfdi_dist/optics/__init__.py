"""Demodulation, calibration, light models and solvers. Arrays in, arrays out."""
