"""One module per pipeline step, as plain typed functions."""
