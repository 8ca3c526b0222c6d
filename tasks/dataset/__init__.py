"""The input table, and queries on it."""
