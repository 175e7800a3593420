"""Reads a lab's sheet of real-robot trials, in the forms that people save one."""
