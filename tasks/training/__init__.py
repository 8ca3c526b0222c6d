"""Fit a challenger, compare it with the incumbent, and keep segment ids stable."""
