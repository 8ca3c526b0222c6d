"""The commands that inspect runs or inputs, and publish nothing."""
