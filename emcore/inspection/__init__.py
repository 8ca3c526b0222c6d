"""Inspection of a fitted model: segment profiles, names, projections and per-row explanations."""
