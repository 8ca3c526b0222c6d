"""Information criteria. Lower is better."""

import math

CRITERION_LABELS = {"bic": "BIC", "aic": "AIC", "icl": "ICL", "held_out": "held-out loss"}


def compute_criteria(
    log_likelihood: float, classification_entropy: float, parameter_count: int, total_weight: float
) -> dict[str, float]:
    """Return "bic", "aic" and "icl". `classification_entropy` is -Σ ln max γ, with γ the responsibilities."""
    bic_penalty = parameter_count * math.log(total_weight)
    return {
        "bic": -2 * log_likelihood + bic_penalty,
        "aic": -2 * log_likelihood + 2 * parameter_count,
        "icl": -2 * (log_likelihood - classification_entropy) + bic_penalty,
    }
