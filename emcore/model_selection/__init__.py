"""Selection of the number of segments and the covariance structure.

`search` finds the best fit for each number of components, `candidates` repeats that for each covariance structure,
and `selector` picks one candidate. `select_model` runs all three on an encoded table.
"""

from emcore.model_selection.selection import Selection, select_model

__all__ = ["Selection", "select_model"]
