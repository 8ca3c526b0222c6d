"""The files that a run uploads hold no individual's exact value."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from tasks.tracking.upload import gather_artifacts
from tests.pipeline_helpers import make_customers


@pytest.fixture
def frame():
    """An odd row count makes each median a row's value. The columns cover each transform."""
    frame = make_customers((241, 181, 121))
    rng = np.random.default_rng(1)
    row_count = len(frame)
    return frame.assign(
        income=rng.normal(5e10, 9e9, row_count).round(),
        balance=rng.lognormal(24, 1, row_count).round(),
        limit=rng.uniform(1e10, 9e10, row_count).round(),
        bonus=np.where(frame.index == 0, 71_234_567_891, np.nan),
        phone=rng.integers(447_700_900_000, 447_799_999_999, row_count),
        first_name=rng.choice([f"Person{letter}" for letter in "abcdefgh"], row_count),
    )


def find_uploaded_values(outcome, frame, staging_directory):
    gather_artifacts(outcome.record, outcome.folder, staging_directory)
    texts = [pd.read_parquet(path).to_csv() for path in staging_directory.glob("*.parquet")]
    texts += [path.read_text() for pattern in ("*.json", "*.html") for path in staging_directory.rglob(pattern)]
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", " ".join(texts))
    numbers = {round(float(number), 3) for number in re.findall(r"\d{8,}(?:\.\d+)?", text)}
    assert numbers
    values = set(frame.select_dtypes("number").to_numpy().ravel())
    return numbers & values | set(re.findall(r"Person[a-h]\b", text))


def test_default_run_uploads_no_exact_value(job, frame, tmp_path):
    outcome = job.run(frame, k=3, profile=["phone", "first_name", "bonus"])
    assert not find_uploaded_values(outcome, frame, tmp_path / "uploaded")
    assert not re.search("phone|first_name", (outcome.folder / "profile.json").read_text())


def test_drift_has_no_mean_of_one_value(job, frame):
    frame = frame.assign(income=frame.income.where((frame.index == 0) | ~frame.id.str.startswith("0")))
    job.run(frame, k=3, as_of="2024-05-01")
    job.run(frame, k=3)
    assert not job.read_table("drift")[["previous", "current"]].isin([frame.income[0]]).any(axis=None)


def test_exact_values_of_stored_model_are_not_uploaded_again(job, frame, tmp_path):
    path = job.run(frame, k=3, as_of="2024-05-01").folder / "model.json"
    model = json.loads(path.read_text())
    del model["is_anonymized"]
    model["reference_quantiles"]["income"] = frame.income.quantile(np.linspace(0, 1, 101), "nearest").tolist()
    features = {feature["column"]: feature for feature in model["encoder"]["numeric_features"]}
    features["income"]["center"] = frame.income.median()
    features["balance"]["transform"]["origin"] = frame.balance.min()
    path.write_text(json.dumps(model))

    outcome = job.run(frame, k=3)
    assert (outcome.record.origin, outcome.record.metrics["moved_share"]) == ("incumbent", 0)
    assert not find_uploaded_values(outcome, frame, tmp_path / "uploaded")


def test_identifier_in_stored_model_is_dropped(job, frame, tmp_path):
    path = job.run(frame, k=3, as_of="2024-05-01", columns={"phone": "continuous"}).folder / "run.json"
    record = json.loads(path.read_text())
    assert "phone" in record["features"]
    record["settings"]["columns"] = {}
    path.write_text(json.dumps(record))

    outcome = job.run(frame, k=3)
    assert outcome.record.status == "published"
    assert "phone" not in outcome.record.features
    assert not find_uploaded_values(outcome, frame, tmp_path / "uploaded")
