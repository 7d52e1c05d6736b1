"""Saved learners: safetensors files with the arrays as tensors and the rest as JSON."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from alansim.errors import InputError, RunError
from alansim.experiments.store import DirectoryStore
from alansim.scenario.scenario import Scenario
from alansim.workload.encoder import Encoder
from learners import FIELDS, State

FORMAT_VERSION = 1
_JSON_SCALAR_TYPES = bool, int, float, str, type(None)


@dataclass(frozen=True)
class SavedLearner:
    learner: str
    """The learner's spec, in the syntax of `--learner`."""
    parameters: dict[str, Any]
    """Includes default values, since a later release may change them."""
    types: tuple[str, ...]
    encoder: Encoder
    state: State

    def write(self, path: Path) -> None:
        state = self.state.items()
        arrays = {
            key: np.array(value, order="C") for key, value in state if isinstance(value, np.ndarray)
        }
        header = {
            "format": FORMAT_VERSION,
            "learner": self.learner,
            "parameters": {
                key: value
                for key, value in self.parameters.items()
                if isinstance(value, _JSON_SCALAR_TYPES)
            },
            "types": self.types,
            "bits_per_field": self.encoder.bits_per_field,
            "edges": self.encoder.edges,
            "values": {key: value for key, value in state if key not in arrays},
        }
        try:
            content = save(arrays, {"alansim": json.dumps(header, default=np.generic.item)})
        except (TypeError, ValueError, SafetensorError) as error:
            raise RunError(
                f"cannot save {self.learner}: its state must hold only arrays of numbers and "
                f"JSON values ({error})."
            ) from None
        DirectoryStore(path.parent).write(path.name, content)

    @classmethod
    def read(cls, path: Path) -> SavedLearner:
        try:
            with safe_open(path, "numpy") as file:
                header = json.loads(file.metadata()["alansim"])
                arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            if (version := header["format"]) <= FORMAT_VERSION:
                edges = {
                    name: tuple(map(float, header["edges"][name]))
                    for name in {**dict.fromkeys(FIELDS), **header["edges"]}
                }
                encoder = Encoder(int(header["bits_per_field"]), edges)
                state = header["values"] | arrays
                learner_and_parameters = str(header["learner"]), dict(header["parameters"])
                return cls(*learner_and_parameters, tuple(header["types"]), encoder, state)
        except OSError, SafetensorError, KeyError, TypeError, ValueError:
            reason = "this is not a saved learner" if path.exists() else "there is no such file"
            raise InputError(
                f"{reason}. Expected a file written by --save-learner.", file=path
            ) from None
        message = f"format must be <= {FORMAT_VERSION}, got {version}. Upgrade alansim."
        raise InputError(message, file=path)

    def check_compatibility(self, scenario: Scenario) -> None:
        if self.types != scenario.choices:
            differences = [
                f"only the {side} has {', '.join(extra_names)}"
                for side, names, other_names in (
                    ("saved learner", self.types, scenario.choices),
                    ("scenario", scenario.choices, self.types),
                )
                if (extra_names := [name for name in names if name not in other_names])
            ]
            raise InputError(
                f"the types differ: {'; '.join(differences) or 'their order has changed'}. "
                f"List {', '.join(self.types)}, in this order.",
                ("proxylets",),
            )
        if (
            saved_fields := list(self.encoder.edges)[len(FIELDS) :]
        ) != scenario.settings.encoding.fields:
            message = (
                f"must match the saved learner's fields [{', '.join(saved_fields)}], "
                f"got [{', '.join(scenario.settings.encoding.fields)}]."
            )
            raise InputError(message, ("encoding", "fields"))
        bits_per_field = scenario.settings.encoding.bits_per_field
        if bits_per_field != self.encoder.bits_per_field:
            raise InputError(
                f"the saved learner has {self.encoder.bits_per_field} bits per field, not "
                f"{bits_per_field}. Set it to {self.encoder.bits_per_field}.",
                ("encoding", "bits_per_field"),
            )
