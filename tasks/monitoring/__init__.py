"""Drift and migration between consecutive runs."""
