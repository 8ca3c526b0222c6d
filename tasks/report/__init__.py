"""The HTML report of a run, with its figures and its data dictionary."""
