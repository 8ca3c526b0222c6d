"""Process, network and file system utilities."""
