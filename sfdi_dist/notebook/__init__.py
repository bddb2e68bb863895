"""Scans and maps as xarray datasets, and figures of them."""
