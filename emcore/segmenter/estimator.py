"""`Segmenter`: fitting, scoring and scikit-learn's estimator protocol."""

from collections.abc import Mapping
from copy import copy
from datetime import date
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import _check_feature_names_in
from threadpoolctl import threadpool_limits

from emcore.base.exceptions import InputError
from emcore.base.typing import FloatArray, IntArray
from emcore.model.assignment_schema import get_probability_columns
from emcore.model.fitted_model import FittedModel, load_model
from emcore.preprocessing.unknown_values import require_known_values
from emcore.segmenter.fitted_state import SelectionSummary, convert_input
from emcore.segmenter.inspection_methods import InspectionMethods
from emcore.segmenter.parameters import SegmenterParameters, build_options, extract_parameters
from emcore.segmenter.plot_methods import PlotMethods
from emcore.training.fit import fit_and_predict
from emcore.training.relabeling import relabel_columns


class Segmenter(
    SegmenterParameters,
    InspectionMethods,
    PlotMethods,
    ClusterMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """Customer segmentation with the defaults of `emseg run`, as a scikit-learn clusterer and transformer.

    `fit` selects a model for each column, the number of segments and the covariance structure.

    Parameters
    ----------
    options : ModelOptions, optional
        The base settings.
    k, group_count, recipe, features, ... : optional
        The fields of `ModelOptions`, which take precedence over `options`. None selects the setting's default.
        `fit` validates them.
    random_state : int or RandomState, optional
        Takes precedence over the setting `seed`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        The segment id of each training row. Ids start at 1. A loaded model does not have it.
    selection_ : Selection, SelectionSummary or None
        The candidates (`table`) and why one was selected (`reason`). None before `fit` and after `load`.

    Notes
    -----
    The other fitted attributes, such as `k_`, are properties that raise NotFittedError before `fit`.
    """

    labels_: IntArray

    @classmethod
    def from_model(cls, model: FittedModel) -> Self:
        """Wrap a fitted model.

        Parameters
        ----------
        model : FittedModel

        Returns
        -------
        Segmenter
            With the parameters that `model` was fitted with.
        """
        segmenter = cls(**extract_parameters(model.options))
        segmenter._model = model
        return segmenter

    def fit(self, X: Any, y: Any = None, as_of: date | None = None) -> Self:
        """Select a model and fit it to all rows.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            One row per customer. An array, a list of records or an Arrow stream, such as a Polars frame, is
            converted to a DataFrame, here and in every other method.
        y : array-like or date, optional
            Labels are ignored. A date is used as `as_of`, which is the second argument of the other methods.
        as_of : date, optional
            The date at which dates are converted to ages. By default, today.

        Returns
        -------
        self
        """
        options = build_options(self)
        # A date in another type must not be ignored as if it were labels.
        if as_of is None and pd.api.types.is_scalar(y):
            as_of = y
        if not isinstance(as_of, date | None):
            raise InputError(f"`as_of` must be a datetime.date, but has type {type(as_of).__name__}.")
        frame = convert_input(X)
        if frame.columns.empty:
            raise InputError("The table has no columns.")
        as_of = pd.Timestamp(as_of or date.today()).date()
        # After each call, BLAS's other threads would spin on the cores that the EM kernels need.
        with threadpool_limits(1, "blas"):
            self._model, self.selection_, self.labels_ = fit_and_predict(frame, options, as_of)
        self._input_columns = frame.columns
        return self

    def fit_predict(self, X: Any, y: Any = None, as_of: date | None = None) -> IntArray:
        """Fit the model, and return `labels_`. The parameters are those of `fit`."""
        return self.fit(X, y, as_of).labels_

    def assign(self, frame: pd.DataFrame, as_of: date | None = None, *, accept_change: bool = False) -> pd.DataFrame:
        """Assign each row to a segment.

        Parameters
        ----------
        frame : DataFrame of shape (n_rows, n_columns)
            A table with the fitted columns.
        as_of : date, optional
            The date at which dates are converted to ages. By default, that of the fit.
        accept_change : bool, default=False
            Score the rows even if most values of a column are unknown to the model.

        Returns
        -------
        DataFrame
            The columns of assignments.parquet except the id, with the index of `frame`.

        Raises
        ------
        InputError
            If most values of a column are unknown to the model, unless `accept_change` is set.
        """
        frame = self._to_frame(frame)
        if not accept_change:
            require_known_values(self.encoding_, frame)
        return self.model_.assign(frame, as_of)

    def predict(self, X: Any, as_of: date | None = None) -> IntArray:
        """Predict each row's most probable segment.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            A table with the fitted columns.
        as_of : date, optional
            The date at which dates are converted to ages. By default, that of the fit.

        Returns
        -------
        ndarray of shape (n_rows,)
            Segment ids.
        """
        return self.model_.predict(self._to_frame(X), as_of)

    def predict_proba(self, X: Any, as_of: date | None = None) -> FloatArray:
        """Compute each row's membership probabilities.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            A table with the fitted columns.
        as_of : date, optional
            The date at which dates are converted to ages. By default, that of the fit.

        Returns
        -------
        ndarray of shape (n_rows, k)
            In the order of `segments_.ids`. The noise component is excluded, so each row sums to 1.
        """
        return self.model_.predict_proba(self._to_frame(X), as_of)

    def transform(self, X: Any, as_of: date | None = None) -> FloatArray:
        """Return `predict_proba`, in the container that `set_output` selects."""
        return self.predict_proba(X, as_of)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Return the column names of `transform`.

        Parameters
        ----------
        input_features : array-like of str, optional
            Only checked against the columns that `fit` received.

        Returns
        -------
        ndarray of shape (k,)
            `p_<segment>`, as in `assign`.
        """
        names = get_probability_columns(self.segments_.ids)
        _check_feature_names_in(self, input_features, generate_names=False)
        return np.array(names, dtype=object)

    def predict_outcome(self, frame: pd.DataFrame, as_of: date | None = None) -> FloatArray:
        """Predict the `outcome` column. A row's own outcome, if it has one, is ignored.

        Parameters
        ----------
        frame : DataFrame of shape (n_rows, n_columns)
            A table with the fitted columns.
        as_of : date, optional
            The date at which dates are converted to ages. By default, that of the fit.

        Returns
        -------
        ndarray of shape (n_rows,)
            The segments' regressions, weighted by the membership probabilities.
        """
        return self.model_.predict_outcome(self._to_frame(frame), as_of)

    def score_samples(self, X: Any, as_of: date | None = None) -> FloatArray:
        """Compute each row's log density.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            A table with the fitted columns.
        as_of : date, optional
            The date at which dates are converted to ages. By default, that of the fit.

        Returns
        -------
        ndarray of shape (n_rows,)
            In encoded units, including the noise component.
        """
        return self.model_.score_samples(self._to_frame(X), as_of)

    def score(self, X: Any, y: Any = None, as_of: date | None = None) -> float:
        """Compute the mean log density per row.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            A table with the fitted columns. Its rows are weighted if it has the `weight` column.
        y : ignored
        as_of : date, optional
            The date at which dates are converted to ages. By default, that of the fit.

        Returns
        -------
        float
            In encoded units, so it is comparable only between models that encode the columns identically.
        """
        frame = self._to_frame(X)
        return float(np.average(self.score_samples(frame, as_of), weights=self.model_.compute_weights(frame)))

    def impute(self, frame: pd.DataFrame, as_of: date | None = None) -> pd.DataFrame:
        """Fill the missing values of the fitted columns, given the rest of each row.

        Parameters
        ----------
        frame : DataFrame of shape (n_rows, n_columns)
            A table with the fitted columns.
        as_of : date, optional
            The date at which dates are converted to ages. By default, that of the fit.

        Returns
        -------
        DataFrame
            A copy of `frame` with conditional means, or the most probable level of a category.
        """
        return self.model_.impute(self._to_frame(frame), as_of)

    def combine(self, *segments: int) -> Self:
        """Merge segments into one, which has the lowest of their ids. The components do not change.

        Parameters
        ----------
        *segments : int
            Segment ids.

        Returns
        -------
        Segmenter
            A new instance.

        Raises
        ------
        InputError
            If a segment does not exist, or has rules or known members.
        """
        model = self.model_.combine_segments(*segments)
        combined = copy(self)
        combined._model = model
        combined.selection_ = self.selection_  # `copy` uses `__getstate__`, which reduces it
        if hasattr(self, "labels_"):
            combined.labels_ = np.where(np.isin(self.labels_, segments), min(segments), self.labels_)
        return combined

    def relabel_columns(self, column_labels: Mapping[str, str], frame: pd.DataFrame, as_of: date | None = None) -> Self:
        """Replace `column_labels` without fitting again. The names that mention a relabeled column are generated again.

        Parameters
        ----------
        column_labels : mapping of str to str
            Display labels by column name.
        frame : DataFrame of shape (n_rows, n_columns)
            A table with the fitted columns.
        as_of : date, optional
            The date at which dates are converted to ages. By default, that of the fit.

        Returns
        -------
        Segmenter
            A new instance, with the same segments and ids.
        """
        relabeled = copy(self)
        relabeled._model = relabel_columns(
            self.model_, column_labels, self._to_frame(frame), as_of or self.model_.as_of
        )
        relabeled.selection_ = self.selection_  # `copy` uses `__getstate__`, which reduces it
        relabeled.column_labels = dict(column_labels)
        return relabeled

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as JSON, which `emcore.load` reads.

        Parameters
        ----------
        path : str or path-like
        """
        self.model_.save(path)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if selection := self.selection_:
            state["selection_"] = SelectionSummary(selection.table, selection.reason, selection.supported_k)
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _repr_html_(self) -> str:
        if self._model is None:
            return str(estimator_html_repr(self))
        return str(self.summary().to_html(index=False, na_rep="", float_format="{:.3f}".format))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """A notebook prefers this method, which `BaseEstimator` defines, to `_repr_html_`."""
        return {"text/plain": repr(self), "text/html": self._repr_html_()}


def load(path: str | PathLike[str]) -> Segmenter:
    """Load the model that `Segmenter.save` or a run wrote.

    Parameters
    ----------
    path : str or path-like
        A model.json.

    Returns
    -------
    Segmenter
        A fitted instance, whose `selection_` is None.

    Raises
    ------
    InputError
        If the file is missing, damaged, or from a newer version of emseg.
    """
    return Segmenter.from_model(load_model(path))
