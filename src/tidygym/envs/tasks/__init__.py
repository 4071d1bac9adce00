"""The built-in tasks, one per module."""
