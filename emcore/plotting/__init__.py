"""Figures for the report and for notebooks. Import this package only to draw, because it loads matplotlib."""
