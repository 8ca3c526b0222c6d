"""Assign rows to segments."""
