"""Utilities that every other layer of emcore may import."""
