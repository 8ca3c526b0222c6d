"""Continuity between runs: whether a new model replaces the current one, and which segment ids it keeps."""
