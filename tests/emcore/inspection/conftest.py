import numpy as np
import pandas as pd
import pytest

from emcore import Segmenter


@pytest.fixture(scope="session")
def customers():
    """Return three overlapping groups with a skewed column, a count with missing values, a point mass and a flag."""
    rng = np.random.default_rng(0)
    group = rng.choice(3, 900, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame(
        {
            "spend": rng.lognormal(np.array([3, 4.5, 6])[group], 0.5).round(2),
            "visits": rng.poisson(np.array([12, 30, 14])[group]).astype(float),
            "refunds": rng.lognormal(2, 0.4, 900).round(2) * (rng.random(900) < np.array([0.1, 0.3, 0.6])[group]),
            "plan": np.where(rng.random(900) < np.array([0.2, 0.5, 0.8])[group], "annual", "monthly"),
        }
    )
    frame.loc[::40, "visits"] = np.nan
    return frame


@pytest.fixture(scope="session")
def model(customers):
    return Segmenter(k=3, covariance="full", n_init=2, min_stability=0).fit(customers)
