"""The registry of meta-learning methods, keyed by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from learners.meta import methods, metric

METHODS: dict[str, type[methods.MetaLearningMethod]] = {
    "laanil": methods.LaAnilMethod,
    "mlo-maml": methods.MloMamlMethod,
    "maml": methods.MamlMethod,
    "fomaml": methods.FoMamlMethod,
    "anil": methods.AnilMethod,
    "pretrained": methods.PretrainedMethod,
    "meta-sgd": methods.MetaSgdMethod,
    "protonet": metric.ProtoNetMethod,
    "matching-net": metric.MatchingNetMethod,
    "siamese": metric.SiameseMethod,
}


def get_parameter_names(name: str) -> list[str]:
    return [field.name for field in dataclasses.fields(METHODS[name])]


def make_method(name: str, settings: Mapping[str, Any]) -> methods.MetaLearningMethod:
    """Construct method `name` from `settings`. Missing and None values use the defaults."""
    parameters = {
        key: settings[key] for key in get_parameter_names(name) if settings.get(key) is not None
    }
    return METHODS[name](**parameters)
