"""Spotlights by black-box search."""
