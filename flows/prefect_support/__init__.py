"""The embedded Prefect server, the task runner, artifacts and error masking."""
