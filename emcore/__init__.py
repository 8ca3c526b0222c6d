"""The modeling library of emseg: everything that fitting and scoring need, without the pipeline."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emcore.base.exceptions import InputError
    from emcore.base.options import Condition, ModelOptions, Rule
    from emcore.hmm.gaussian_hmm import GaussianHMM
    from emcore.inspection.keywords import Keywords
    from emcore.mixture.gaussian_mixture import GaussianMixture
    from emcore.mixture.sweep import SweepResult, sweep
    from emcore.segmenter import Segmenter, load
    from emcore.topics.latent_dirichlet_allocation import LatentDirichletAllocation

__all__ = [
    "Condition",
    "GaussianHMM",
    "GaussianMixture",
    "InputError",
    "Keywords",
    "LatentDirichletAllocation",
    "ModelOptions",
    "Rule",
    "Segmenter",
    "SweepResult",
    "load",
    "sweep",
]

# Imported on first use, so that reading the settings does not import NumPy, nor scoring scikit-learn.
_MODULE_BY_NAME = {
    "Condition": "base.options",
    "GaussianHMM": "hmm.gaussian_hmm",
    "GaussianMixture": "mixture.gaussian_mixture",
    "InputError": "base.exceptions",
    "Keywords": "inspection.keywords",
    "LatentDirichletAllocation": "topics.latent_dirichlet_allocation",
    "ModelOptions": "base.options",
    "Rule": "base.options",
    "Segmenter": "segmenter",
    "SweepResult": "mixture.sweep",
    "load": "segmenter",
    "sweep": "mixture.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'emcore' has no attribute {name!r}")
    return getattr(import_module(f"emcore.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
