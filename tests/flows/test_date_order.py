import pandas as pd
import pytest

import emcore
from flows import pipeline
from tests.knowledge_helpers import fit_segmenter
from tests.pipeline_helpers import make_customers


@pytest.mark.parametrize("date_format", ["%d/%m/%y", "%m/%d/%Y"])
def test_scoring_parses_ambiguous_date_in_fitted_order(job, tmp_path, date_format):
    days = pd.date_range("2022-01-01", periods=len(make_customers()))
    typed_frame = make_customers().assign(joined=days.to_series().sample(frac=1, random_state=0).to_numpy())
    text_frame = typed_frame.assign(joined=typed_frame.joined.dt.strftime(date_format))
    ambiguous_mask = typed_frame.joined == "2022-03-05"
    job.run(text_frame, k=3)
    published_model = emcore.load(job.out / "latest/model.json")
    for model in (published_model, fit_segmenter(text_frame.drop(columns="id"), k=3)):
        assert model.score_samples(text_frame[ambiguous_mask]) == model.score_samples(typed_frame[ambiguous_mask])

    pipeline.score(job.build_settings(text_frame[ambiguous_mask], to=tmp_path / "scores.parquet"))
    assert pd.read_parquet(tmp_path / "scores.parquet").log_density[0] == published_model.score_samples(
        typed_frame[ambiguous_mask]
    )
