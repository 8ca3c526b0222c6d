"""Register published models in the MLflow model registry."""

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tasks.storage.run_record import RunRecord
from tasks.tracking.connection import TrackingDestination

CHAMPION_ALIAS = "champion"
VERSION_RUN_TAG = "emseg_run_id"  # Unity Catalog reserves the period in tag keys.


def register_model(client: MlflowClient, name: str, run: RunRecord, mlflow_run_id: str, model_uri: str) -> None:
    """Create a version of the registered model `name`, unless `mlflow_run_id` already has one."""
    try:
        client.create_registered_model(name, description="Customer segments, published by emseg.")
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
            raise
    if all(version.run_id != mlflow_run_id for version in _list_versions(client, name)):
        tags = {VERSION_RUN_TAG: run.run_id, "as_of": str(run.as_of), "k": run.k}
        client.create_model_version(name, model_uri, mlflow_run_id, tags)


def set_champion_alias(
    client: MlflowClient, destination: TrackingDestination, latest: RunRecord | None
) -> tuple[str, ...]:
    """Point the alias at the model of `latest`, and return warnings.

    The alias is always derived from the run store, so it does not depend on the order of uploads.
    """
    if latest is None:
        return ()
    name = destination.get_model_name(latest.settings.get("registered_model"))
    if version := _find_version(client, name, latest.run_id):
        client.set_registered_model_alias(name, CHAMPION_ALIAS, version.version)
        return ()
    return (f"The published run {latest.run_id} is not in MLflow's registry, so the champion alias is unchanged.",)


def _find_version(client: MlflowClient, name: str, run_id: str) -> ModelVersion | None:
    """Return the newest version tagged with `run_id`, under any key: stored versions also use `emseg.run_id`."""
    for version in _list_versions(client, name):
        # Unity Catalog omits tags from search results.
        if run_id in client.get_model_version(name, version.version).tags.values():
            return version
    return None


def _list_versions(client: MlflowClient, name: str) -> list[ModelVersion]:
    """Return the ready versions of `name`, newest first. Unity Catalog supports no other filter and no `order_by`."""
    name_filter = f'name = "{name}"' if "'" in name else f"name = '{name}'"
    page = client.search_model_versions(name_filter)
    versions = list(page)
    while page.token:
        page = client.search_model_versions(name_filter, page_token=page.token)
        versions.extend(page)
    ready_versions = [version for version in versions if version.status == "READY"]
    return sorted(ready_versions, key=lambda version: int(version.version), reverse=True)
