"""Complete a run directory, commit it, and deliver it."""
