"""Stored runs as a page. Needs no simulator and no policy."""
