"""Run folders, resuming and worker processes."""
