"""Few-shot learning.

This module and `selectors` can be imported without torch. The core (`tasks`, `networks`,
`convnets`, `losses`, `inner_loop`, `methods`, `metric`, `training`, `parallel`) depends only on
torch and NumPy. `selection`, `reward_model` and `bandit` apply it to requests, and `fewshot` to
sine regression and image classification.
"""

import importlib.util


class TrainingError(RuntimeError):
    """Meta-training failed. The message states the cause and a remedy."""


class SetupError(TrainingError):
    """Meta-training cannot start because the settings, the data or a checkpoint are invalid."""


def get_unavailable_reason() -> str | None:
    """Return an installation hint if torch is not installed, otherwise None."""
    if importlib.util.find_spec("torch"):
        return None
    return 'torch is not installed. Run pip install ".[meta]" in a clone of alansim.'
