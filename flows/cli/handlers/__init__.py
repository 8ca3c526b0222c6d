"""The implementations of the commands. They are separate modules, so that each imports only what it uses."""
