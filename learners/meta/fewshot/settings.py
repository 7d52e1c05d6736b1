"""Experiment settings, their defaults for each kind of data, and the presets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from learners.meta import SetupError
from learners.meta.convnets import CONVNETS, MIN_IMAGE_SIZE
from learners.meta.fewshot.splits import is_omniglot
from learners.meta.method_registry import METHODS, get_parameter_names, make_method
from learners.meta.metric import MetricMethod
from learners.meta.networks import MlpBackbone, NeuralNetwork
from learners.parameters import NonNegative, Positive, Share, format_suggestion

SINE = "sine"
# Inputs are in [−5, 5]. With a larger initial gain, inner steps of 0.01 overshoot.
SINE_GAIN = 1 / 3
# A head update grows with the feature count, so the default inner rate is scaled down above this.
REFERENCE_FEATURE_COUNT = 64

BoundedSize = Annotated[int, Field(ge=1, le=1024)]
IterationCount = Annotated[int, Field(ge=1, le=10_000_000)]
Augmentation = Literal["turn", "flip", "rotate", "scale", "shift"]


class FewShotSettings(BaseModel):
    """The options of `alansim fewshot train`. Options that do not apply are None."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    data: str
    method: str
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1

    ways: Annotated[int, Field(ge=2, le=1024)] | None = None
    shots: BoundedSize
    queries: BoundedSize
    amplitude: Annotated[float, Field(ge=0.1, le=100)] | None = None
    split: Literal["given", "random"] | None = None
    lists: str | None = None
    size: Annotated[int, Field(ge=MIN_IMAGE_SIZE, le=512)] | None = None
    channels: Literal[1, 3] | None = None
    augment: tuple[Augmentation, ...] | None = None

    backbone: Literal["mlp", "cnn4", "vgg", "resnet12"]
    width: BoundedSize

    steps: BoundedSize | None = None
    inner_rate: Positive | None = None
    outer_rate: Positive | None = None
    weight_decay: NonNegative | None = None
    sigma: NonNegative | None = None
    anneal: Share | None = None
    earliest_switch: Share | None = None
    latest_switch: Share | None = None

    iterations: IterationCount
    batch: BoundedSize
    decay: bool = True
    checkpoint_every: IterationCount
    validation_tasks: Annotated[int, Field(ge=0, le=100_000)] = 100
    test_tasks: Annotated[int, Field(ge=2, le=100_000)] = 600
    test_steps: Annotated[int, Field(ge=0, le=1024)] | None = None
    workers: Literal["auto"] | BoundedSize = "auto"
    device: Literal["cpu", "cuda"] = "cpu"

    def apply_overrides(self, **changes: Any) -> "FewShotSettings":
        _check_applicable(changes, self.method, self.data)
        return validate_settings(self.model_dump() | changes)

    def make_network(self) -> NeuralNetwork:
        hidden_widths = (self.width, self.width)
        if self.data == SINE:
            return NeuralNetwork(MlpBackbone((1, *hidden_widths), SINE_GAIN), 1)
        assert self.ways and self.size and self.channels
        if self.backbone == "mlp":
            return NeuralNetwork(
                MlpBackbone((self.channels * self.size**2, *hidden_widths)), self.ways
            )
        return NeuralNetwork(
            CONVNETS[self.backbone](self.channels, self.size, self.width), self.ways
        )


_SINE_ONLY_SETTINGS = {"amplitude"}
_IMAGE_ONLY_SETTINGS = {"ways", "split", "lists", "size", "channels", "augment"}

_SINE_DEFAULTS = {"shots": 10, "queries": 10, "amplitude": 5.0, "backbone": "mlp", "width": 40}
_SINE_DEFAULTS |= {"inner_rate": 0.01, "outer_rate": 0.001, "test_steps": 10}
_SINE_DEFAULTS |= {"iterations": 5000, "batch": 25, "checkpoint_every": 250}
_IMAGE_DEFAULTS = {
    "ways": 5,
    "shots": 5,
    "queries": 15,
    "split": "given",
    "size": 32,
    "channels": 3,
}
_IMAGE_DEFAULTS |= {"augment": (), "backbone": "cnn4", "width": 64}
_IMAGE_DEFAULTS |= {"iterations": 2000, "batch": 4, "checkpoint_every": 100}
_OMNIGLOT_DEFAULTS = _IMAGE_DEFAULTS | {
    "queries": 5,
    "size": 28,
    "channels": 1,
    "augment": ("turn",),
}

_LAANIL = {"method": "laanil", "inner_rate": 0.108, "outer_rate": 0.009, "decay": False}
_LAANIL |= {"augment": ("rotate", "scale", "flip"), "iterations": 10_000, "batch": 32}
_MLO_MAML = {"method": "mlo-maml", "inner_rate": 0.01, "outer_rate": 0.001, "decay": False}
_MLO_MAML |= {"iterations": 50_000}
_MINI_IMAGENET = _MLO_MAML | {"size": 84, "width": 32, "sigma": 0.01}
# Not from the papers: sized for 30 minutes of one core.
_OMNIGLOT_CPU = {"split": "random", "augment": ("turn", "shift"), "test_tasks": 2000}
_OMNIGLOT_CPU |= {"checkpoint_every": 200}
_MLO_MAML_TWO_STEPS = {"method": "mlo-maml", "steps": 2, "inner_rate": 0.2, "outer_rate": 0.003}

PRESETS: dict[str, Mapping[str, Any]] = {
    "laanil-cifar": _LAANIL | {"size": 32, "width": 64},
    "laanil-imagenet": _LAANIL | {"size": 84, "width": 32},
    "mlo-maml-sine": _MLO_MAML | {"outer_rate": 0.1, "width": 16, "iterations": 2000},
    "mlo-maml-omniglot": _MLO_MAML | {"batch": 16, "split": "random", "sigma": 0.001},
    "mlo-maml-mini-imagenet": _MINI_IMAGENET | {"batch": 2},
    "mlo-maml-mini-imagenet-1-shot": _MINI_IMAGENET | {"shots": 1, "batch": 4},
    "laanil-omniglot-cpu": _OMNIGLOT_CPU | {"method": "laanil", "iterations": 8000, "batch": 8},
    "mlo-maml-omniglot-cpu": _OMNIGLOT_CPU | _MLO_MAML_TWO_STEPS | {"iterations": 3400, "batch": 4},
}


def resolve(data: str | Path, preset: str | None = None, **overrides: Any) -> FewShotSettings:
    """Return complete settings: `overrides`, then the preset, then the defaults for `data`.

    Args:
        data: "sine", or the path of an image directory.
        preset: A key of `PRESETS`, or None.
        **overrides: Options of `alansim fewshot train`, with underscores instead of hyphens.

    Returns:
        The validated settings, with absolute paths and explicit method parameters.

    Raises:
        SetupError: A value is out of range or does not apply to the method or data, or the preset
            or method is unknown.

    Examples:
        >>> settings = resolve("sine", method="anil", iterations=100)
        >>> settings.iterations, settings.shots, settings.inner_rate
        (100, 10, 0.01)
    """
    if preset is not None and preset not in PRESETS:
        raise SetupError(f"unknown --preset '{preset}'. {format_suggestion(preset, PRESETS)}")
    requested = {"method": "laanil", **PRESETS.get(preset or "", {}), **overrides}
    if data == SINE:
        defaults = _SINE_DEFAULTS
    else:
        defaults = _OMNIGLOT_DEFAULTS if is_omniglot(Path(data)) else _IMAGE_DEFAULTS
    if preset and (SINE in preset) != (data == SINE):
        data_kind = "sine regression" if SINE in preset else "images"
        raise SetupError(
            f"--preset {preset} is for {data_kind}, got data {str(data)!r}. Choose another preset, "
            "or omit --preset."
        )
    method_name = requested["method"]
    inapplicable = _check_applicable(overrides, requested["method"], str(data))
    values = {
        key: value for key, value in (defaults | requested).items() if key not in inapplicable
    }
    settings = validate_settings(values | {"data": str(data)})
    # Store every parameter, so that changing a default cannot alter a saved experiment.
    parameters = dict(vars(make_method(method_name, vars(settings))))
    if settings.inner_rate is None and "inner_rate" in parameters:
        parameters["inner_rate"] *= min(
            1, REFERENCE_FEATURE_COUNT / settings.make_network().backbone.n_features
        )
    paths = {key: getattr(settings, key) for key in ("data", "lists") if data != SINE}
    absolute_paths = {key: str(Path(path).absolute()) for key, path in paths.items() if path}
    return settings.apply_overrides(**parameters, **absolute_paths)


def validate_settings(values: Mapping[str, Any]) -> FewShotSettings:
    try:
        settings = FewShotSettings.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[-1]
        value_suffix = "" if detail["type"] == "missing" else f", got {detail['input']!r}"
        message = detail["msg"].removeprefix("Input ").lower()
        raise SetupError(
            f"{format_option_name(str(detail['loc'][0]))}: {message}{value_suffix}."
        ) from None
    _check_method(settings.method)
    if settings.data == SINE and issubclass(METHODS[settings.method], MetricMethod):
        regression_methods = ", ".join(
            name
            for name, method_class in METHODS.items()
            if not issubclass(method_class, MetricMethod)
        )
        raise SetupError(
            f"--method {settings.method} supports only classification, but sine is a regression. "
            f"Use one of {regression_methods}."
        )
    if settings.data == SINE and settings.backbone != "mlp":
        raise SetupError(f"--backbone must be mlp for sine, got {settings.backbone}.")
    for key in sorted(
        _SINE_ONLY_SETTINGS if settings.data == SINE else _IMAGE_ONLY_SETTINGS - {"lists"}
    ):
        if getattr(settings, key) is None:
            raise SetupError(f"{format_option_name(key)} is required for data {settings.data!r}.")
    return settings


def format_option_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def format_options(settings: Mapping[str, Any]) -> str:
    """Format `settings` as command-line options."""
    arguments = []
    for key, value in settings.items():
        if isinstance(value, bool):
            arguments.append(format_option_name(key if value else f"no_{key}"))
        else:
            arguments += [
                format_option_name(key),
                ",".join(value) if isinstance(value, tuple) else str(value),
            ]
    return " ".join(arguments)


def _check_method(name: str) -> None:
    if name not in METHODS:
        raise SetupError(f"unknown --method '{name}'. {format_suggestion(name, METHODS)}")


def _check_applicable(overrides: Mapping[str, Any], method: str, data: str) -> set[str]:
    """Return the inapplicable settings' names. Raise SetupError if `overrides` contains one."""
    _check_method(method)
    method_parameters = {*get_parameter_names(method)}
    inapplicable = {
        key: method
        for name in METHODS
        for key in get_parameter_names(name)
        if key not in method_parameters
    }
    if "steps" in inapplicable:
        inapplicable["test_steps"] = method
    inapplicable |= dict.fromkeys(
        *((_IMAGE_ONLY_SETTINGS, SINE) if data == SINE else (_SINE_ONLY_SETTINGS, "images"))
    )
    for key in overrides:
        if key in inapplicable:
            raise SetupError(
                f"{format_option_name(key)} does not apply to {inapplicable[key]}. Omit it."
            )
    return set(inapplicable)
