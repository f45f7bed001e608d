"""Checks the devices, engines and cluster."""
