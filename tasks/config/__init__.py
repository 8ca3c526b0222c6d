"""The groups of settings that `Settings` combines."""
