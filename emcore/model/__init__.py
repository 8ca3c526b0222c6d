"""The immutable fitted model, and its stored form."""
