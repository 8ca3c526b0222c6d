"""Notify a webhook of a job that failed or was held back."""

import html
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from flows.errors import format_safe_message
from flows.step_runner import JobName
from tasks.infrastructure.redaction import redact_nested
from tasks.outcome import HeldBack
from tasks.settings import Settings

TIMEOUT_SECONDS = 10

logger = logging.getLogger("emseg")


@contextmanager
def notify_on_failure(job_name: JobName, settings: Settings) -> Iterator[None]:
    """Post any exception from the block to `settings.webhook`, if that is set, and re-raise it."""
    try:
        yield
    except BaseException as error:
        if settings.webhook:
            payload = redact_nested(_build_payload(job_name, settings, error))
            _post_payload(settings.webhook.get_secret_value(), payload)
        raise


def _build_payload(job_name: JobName, settings: Settings, error: BaseException) -> dict[str, Any]:
    message = format_safe_message(error)
    payload: dict[str, Any] = {
        # Chat services display "text", and would interpret a column named <!channel> as markup.
        "text": html.escape(f"emseg {job_name} in {settings.out}: {message}", quote=False),
        "job": job_name,
        "status": "failed",
        "out": str(settings.out.resolve()),
        "run_id": None,
        "message": message,
        "gates": [],
    }
    if isinstance(error, HeldBack):
        payload["status"] = "held_back"
        payload["run_id"] = error.outcome.record.run_id if error.outcome else None
        payload["gates"] = [gate.model_dump() for gate in error.gates]
    return payload


def _post_payload(url: str, payload: dict[str, Any]) -> None:
    """Post `payload`. The path of `url` is often the secret, so neither the response nor an error message is logged."""
    import requests

    try:
        response = requests.post(url, json=payload, timeout=TIMEOUT_SECONDS, allow_redirects=False)
    except (requests.RequestException, ValueError) as error:
        logger.warning("The webhook could not be reached (%s).", type(error).__name__)
        return
    if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
        logger.warning("The webhook returned HTTP status %d.", response.status_code)
