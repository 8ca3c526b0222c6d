"""The result of the audit step."""

from dataclasses import dataclass

import pandas as pd

from emcore.inspection.scored_sample import ScoredSample


@dataclass(frozen=True)
class AuditResult:
    """The audit tables and metrics of a run, with the samples that the report needs.

    Attributes
    ----------
    tables : dict of str to DataFrame
        By the name of their Parquet file, without the extension.
    metrics : dict of str to float
        By their name in run.json and MLflow.
    sample : ScoredSample
        The bounded sample from which profiles, rules and figures are computed.
    labels : Series or None
        The known label of each row of `sample`, if the `labels` setting is given.
    prototypes : ScoredSample
        The rows of typical_rows.parquet, without their ids.
    """

    tables: dict[str, pd.DataFrame]
    metrics: dict[str, float]
    sample: ScoredSample
    labels: pd.Series | None
    prototypes: ScoredSample
