"""LIBERO: tasks, assets, stepping, cameras and snapshots."""
