"""The output directory and the files of a run."""
