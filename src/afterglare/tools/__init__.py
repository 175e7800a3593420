"""The commands that add no episodes to a run."""
