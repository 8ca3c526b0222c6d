import numpy as np
import pandas as pd
import pytest

from flows import pipeline
from tasks.settings import Settings

ROW_COUNT = 900


@pytest.fixture(scope="package")
def customers():
    """Return a table whose column names and levels look like HTML, TeX, spreadsheet or terminal markup."""
    rng = np.random.default_rng(0)
    groups = rng.choice(3, ROW_COUNT, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame(
        {
            "id": [f"SECRET{row_index:04}" for row_index in range(ROW_COUNT)],
            "<script>alert(1)</script>": rng.normal(np.array([100, 130, 100])[groups], 10).round(2),
            "$x^2$": rng.normal(np.array([20, 20, 50])[groups], 3).round(2),
            "年收入": rng.normal(np.array([5, 7, 9])[groups], 1).round(2),
            "=1+1": np.where(rng.random(ROW_COUNT) < np.array([0.1, 0.9, 0.5])[groups], "[red]", "<b>"),
            "known": np.array(["$a$", "_b", "<i>"])[groups],
            "region": rng.choice(["North", "South"], ROW_COUNT),
        }
    )
    frame.loc[5, "$x^2$"] = 987654
    return frame


@pytest.fixture(scope="package")
def run_pipeline(customers):
    """Return a function that segments a frame and returns the run's directory."""

    def run_pipeline(working_directory, frame=customers, **overrides):
        input_path = working_directory / "customers.csv"
        frame.to_csv(input_path, index=False)
        defaults = {
            "input": str(input_path),
            "out": working_directory / "out",
            "id": "id",
            "as_of": "2024-06-30",
            "labels": "known",
            "exclude": "region",
            "profile": "region",
            "track": False,
            "k": "2-4",
            "covariance": "full",
            "n_init": 2,
        }
        return pipeline.segment(Settings.model_validate(defaults | overrides)).folder

    return run_pipeline


@pytest.fixture(scope="package")
def run_directory(run_pipeline, customers, tmp_path_factory):
    """Return the directory of a second run, in which 40 customers joined and 3 left."""
    working_directory = tmp_path_factory.mktemp("runs")
    run_pipeline(working_directory, customers[:860], figures=False, as_of="2024-06-29")
    return run_pipeline(working_directory, customers[3:])
