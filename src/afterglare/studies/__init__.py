"""The commands that make a run folder. Each study has its options, episodes, summary and view."""
