"""Model versions and the champion alias in registries with different capabilities."""

import pytest
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersionSearch
from mlflow.store.entities import PagedList
from mlflow.utils._unity_catalog_oss_utils import parse_model_name
from pydantic import ValidationError

from tasks.config.tracking import TrackingSettings
from tasks.storage.run_store import RunStore
from tasks.tracking import registry
from tasks.tracking.connection import TrackingDestination


class UnityRestrictedClient(MlflowClient):
    """A client of a real store, with Unity Catalog's restrictions on searches and tag keys, and a page size of 1."""

    def search_model_versions(self, filter_string, page_token=None):
        parse_model_name(filter_string)
        page = super().search_model_versions(filter_string, max_results=1, page_token=page_token)
        versions = [
            ModelVersionSearch(item.name, item.version, item.creation_timestamp, run_id=item.run_id, status=item.status)
            for item in page
        ]
        return PagedList(versions, page.token)

    def create_model_version(self, name, source, run_id, tags):
        assert not set("".join(tags)) & set(".,-=/:")
        return super().create_model_version(name, source, run_id, tags)


def build_records(first_run, model_name, run_ids):
    record = RunStore(first_run.out).get_latest()
    return [record.replace(run_id=run_id, settings={"registered_model": model_name}) for run_id in run_ids]


@pytest.mark.parametrize(
    ("client_class", "model_name"),
    [(UnityRestrictedClient, "main.crm.segments"), (MlflowClient, "Ann's model"), (MlflowClient, 'The "best" model')],
)
def test_each_run_has_one_version_that_can_become_champion(job, first_run, client_class, model_name):
    destination = TrackingDestination.from_settings(TrackingSettings(), job.out)
    client = client_class(destination.uri, destination.uri)
    records = build_records(first_run, model_name, ["first", "second", "third"])
    for record in records * 2:
        mlflow_run_id = f"mlflow-{record.run_id}"
        registry.register_model(client, model_name, record, mlflow_run_id, f"runs:/{mlflow_run_id}/model")
    assert len(job.client.search_model_versions()) == 3
    for record in records:
        assert registry.set_champion_alias(client, destination, record) == ()
        assert job.get_champion_run_id(name=model_name) == record.run_id


def test_a_version_with_the_dotted_tag_key_can_become_champion(job, first_run):
    (record,) = build_records(first_run, "emseg", ["first"])
    job.client.create_registered_model("emseg")
    job.client.create_model_version("emseg", "runs:/a/model", "a", {"emseg.run_id": "first"})
    job.client.create_model_version("emseg", "runs:/b/model")
    assert (
        registry.set_champion_alias(job.client, TrackingDestination.from_settings(TrackingSettings(), job.out), record)
        == ()
    )
    assert job.client.get_model_version_by_alias("emseg", "champion").run_id == "a"


def test_a_model_name_that_no_filter_can_quote_is_rejected():
    with pytest.raises(ValidationError, match="both single and double quotes"):
        TrackingSettings(registered_model="""Ann's "best" model""")
