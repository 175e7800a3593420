"""Policies behind a WebSocket: the openpi and vla-eval protocols."""
