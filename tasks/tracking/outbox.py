"""The queue of runs that are not yet completely uploaded to MLflow."""

from dataclasses import dataclass
from pathlib import Path

from tasks.storage.file_names import MLFLOW_DIRECTORY


@dataclass(frozen=True)
class Outbox:
    """A directory with one empty file per run, so that neither a kill nor a full disk can leave a partial entry."""

    output_directory: Path

    @property
    def _directory(self) -> Path:
        return self.output_directory / MLFLOW_DIRECTORY / "outbox"

    def list_run_ids(self) -> set[str]:
        """Return the ids of the queued runs."""
        return {entry.name for entry in self._directory.glob("*")}

    def add_run(self, run_id: str) -> None:
        """Queue a run."""
        self._directory.mkdir(parents=True, exist_ok=True)
        (self._directory / run_id).touch()

    def remove_run(self, run_id: str) -> None:
        """Dequeue a run."""
        (self._directory / run_id).unlink()
