"""Encoding of a table's columns as a dataset that the engine can fit."""

from emcore.preprocessing.encoder import TableEncoder

__all__ = ["TableEncoder"]
