"""Patches by gradient ascent."""
