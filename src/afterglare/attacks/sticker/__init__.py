"""Printed stickers, by the methods of patches on layered frames."""
