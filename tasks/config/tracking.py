"""The settings for MLflow and for scheduled runs."""

from pydantic import Field, SecretStr, field_validator

from emcore.base.options import Options

MAX_MLFLOW_NAME_LENGTH = 250


class TrackingSettings(Options):
    """Where runs are logged and failures are reported. These settings do not affect the fit or the outputs."""

    track: bool = Field(default=True, description="Log the run to MLflow.")
    tracking_uri: str | None = Field(
        default=None,
        description="The MLflow tracking URI. By default MLFLOW_TRACKING_URI, or else a SQLite database in `out`.",
    )
    experiment: str = Field(
        default="emseg", min_length=1, max_length=MAX_MLFLOW_NAME_LENGTH, description="The MLflow experiment."
    )
    run_name: str | None = Field(
        default=None, min_length=1, max_length=MAX_MLFLOW_NAME_LENGTH, description="The run's name in MLflow."
    )
    registered_model: str | None = Field(
        default=None, pattern=r"^[^/:@]+$", description="The model's name in the registry."
    )
    track_rows: bool = Field(default=False, description="Also upload the files with per-customer rows to MLflow.")
    webhook: SecretStr | None = Field(default=None, description="A URL to POST to when a run fails or is held back.")

    @field_validator("registered_model")
    @classmethod
    def _validate_model_name(cls, name: str | None) -> str | None:
        """Reject a name that cannot be quoted in MLflow's search filters, which have no escape syntax."""
        if name and "'" in name and '"' in name:
            raise ValueError("registered_model must not contain both single and double quotes.")
        return name

    @field_validator("webhook")
    @classmethod
    def _validate_webhook(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("http://", "https://")):
            raise ValueError("The webhook must start with http:// or https://.")
        return url
