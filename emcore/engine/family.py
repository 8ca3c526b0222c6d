"""The description of a mixture model: its observed variables, and the set of parameters that it allows."""

from dataclasses import dataclass, field

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from emcore.engine.constraints import ComponentConstraints, RegressionConstraint
from emcore.engine.covariance import CovarianceStructure


@dataclass(frozen=True, eq=False)
class DataSchema:
    """The variables of the encoded rows.

    Attributes
    ----------
    dimension : int
        The number of Gaussian columns, d.
    has_rounding : bool
        Whether the Gaussian columns have rounding variances.
    category_sizes : ndarray of shape (categories,)
        The number of levels of each categorical column.
    level_frequencies : ndarray of shape (levels,)
        The relative frequency of each level within its category, in the whole table.
    """

    dimension: int
    has_rounding: bool = False
    category_sizes: IntArray = field(default_factory=lambda: np.empty(0, np.int64))
    level_frequencies: FloatArray = field(default_factory=lambda: np.empty(0))

    @property
    def has_categories(self) -> bool:
        return len(self.category_sizes) > 0


@dataclass(frozen=True, eq=False)
class MixtureFamily:
    """The set of mixtures over which the likelihood is maximized, for any number of components.

    Attributes
    ----------
    schema : DataSchema
    structure : CovarianceStructure
    has_noise : bool
        Whether a noise component with a fixed density absorbs outliers.
    equal_weights : bool
    constraints : ComponentConstraints, optional
    regression : RegressionConstraint, optional
    """

    schema: DataSchema
    structure: CovarianceStructure
    has_noise: bool = False
    equal_weights: bool = False
    constraints: ComponentConstraints | None = None
    regression: RegressionConstraint | None = None

    def count_parameters(self, component_count: int) -> int:
        """Return the number of free parameters of one mixture."""
        dimension = self.schema.dimension
        level_parameter_count = int((self.schema.category_sizes - 1).sum())
        count = component_count * (dimension + level_parameter_count)
        count += self.structure.count_parameters(component_count, dimension)
        if not self.equal_weights:
            count += component_count - 1
        if self.has_noise:
            count += 1
        if self.regression:
            count -= (component_count - 1) * self.regression.count_shared_parameters(level_parameter_count)
        return count

    def get_min_row_count(self) -> int:
        """Return the number of rows that determine one component."""
        return self.structure.get_min_row_count(self.schema.dimension)
