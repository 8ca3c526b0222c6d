"""A plain Prefect, scikit-learn and MLflow job, for comparison: python -m benchmarks.baseline_job INPUT.parquet"""

import sys

import great_expectations as gx
import mlflow
import pandas as pd
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import RobustScaler

uncached_task = task(cache_policy=NO_CACHE)


@uncached_task
def validate_frame(frame: pd.DataFrame) -> None:
    asset = gx.get_context(mode="ephemeral").data_sources.add_pandas("rows").add_dataframe_asset("rows")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    checks = [gx.expectations.ExpectColumnValuesToNotBeNull(column=name) for name in frame]
    if not batch.validate(gx.ExpectationSuite("rows", expectations=checks)).success:
        raise ValueError("A column has missing values.")


@uncached_task
def fit_model(frame: pd.DataFrame) -> Pipeline:
    scaler = RobustScaler().fit(frame)
    X = scaler.transform(frame)
    models = [GaussianMixture(k, n_init=5, random_state=0).fit(X) for k in range(1, 11)]
    return make_pipeline(scaler, min(models, key=lambda model: model.bic(X)))


@flow
def segment_customers(path: str) -> None:
    frame = pd.read_parquet(path)
    validate_frame(frame)
    model = fit_model(frame)
    pd.DataFrame(model.predict_proba(frame)).add_prefix("p_").to_parquet("assignments.parquet")
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    with mlflow.start_run():
        mlflow.sklearn.log_model(model, name="model")


if __name__ == "__main__":
    segment_customers(sys.argv[1])
