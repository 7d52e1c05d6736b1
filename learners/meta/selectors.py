"""The few-shot methods as learners. torch is imported on first use, not when they are listed."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Interval

from learners.arrays import Bits, Floats, Indices
from learners.baselines.window import WindowClassifier
from learners.interface import Feedback, Problem, Requests, State
from learners.meta import TrainingError, get_unavailable_reason
from learners.parameters import Count, LearnerSpecError, NonNegative, Positive, Share

if TYPE_CHECKING:
    from learners.meta import methods
    from learners.meta.bandit import NetworkBandit
    from learners.meta.networks import NeuralNetwork
    from learners.meta.selection import LabelAdapter

BoundedSize = Annotated[int, Interval(ge=1, le=1024)]


@dataclass(eq=False, kw_only=True)
class FewShotLearner(WindowClassifier):
    """Meta-trains on practice tasks, then adapts to a sliding window of labels.

    Args:
        problem: The choices, the request encoding and the practice tasks.
        rng: The random number generator.
        window: The number of most recent labels to adapt to.
        load: Whether to apply the backlog limit that is inferred from the labels.
        outer_rate: The initial outer learning rate, which decays to 0 on a cosine schedule.
        iterations: The number of outer steps.
        batch: The number of tasks per outer step.
        width: The width of the two hidden layers.
        workers: The number of meta-training processes, or "auto" to derive it from the job size.
        device: The meta-training device, "cpu" or "cuda".
    """

    method_name: ClassVar[str]
    """A key of `METHODS`. The method receives the parameters that match its field names."""

    outer_rate: Positive = 0.003
    iterations: Count = 2000
    batch: BoundedSize = 16
    width: BoundedSize = 64
    workers: Literal["auto"] | BoundedSize = "auto"
    device: Literal["cpu", "cuda"] = "cpu"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._trained_state: State = {}
        self._adapter: LabelAdapter | None = None

    @classmethod
    def get_unavailable_reason(cls) -> str | None:
        return get_unavailable_reason()

    @classmethod
    def addition(cls, **parameters: Any) -> str | None:
        description = "practice tasks and a window of labels"
        return ", ".join(filter(None, (description, super().addition(**parameters))))

    @classmethod
    def prepare(cls, problem: Problem, rng: np.random.Generator, **parameters: Any) -> State:
        """Meta-train the network, or load its weights from the cache.

        Args:
            problem: The problem, whose `practice` provides the training tasks.
            rng: The generator from which the training seed is drawn.
            **parameters: The learner's parameters.

        Returns:
            The state to pass to `load_state`.

        Raises:
            LearnerSpecError: `problem.practice` is None, or meta-training failed.
        """
        from learners.meta.selection import meta_train

        if problem.practice is None:
            raise LearnerSpecError(
                f"{cls.method_name} needs practice tasks, but problem.practice is None."
            )
        learner = cls(problem, rng, **parameters)
        window, descriptions = learner._get_training_inputs()
        with learner._translate_errors():
            return meta_train(
                cls.method_name,
                learner._make_method(),
                learner._make_network(),
                problem.practice,
                seed=int(rng.integers(2**63)),
                window=window,
                descriptions=descriptions,
                iterations=learner.iterations,
                batch=learner.batch,
                workers=None if learner.workers == "auto" else learner.workers,
                device=learner.device,
            )

    def fit(self) -> None:
        self._require_loaded(self._adapter).adapt(self.bits, self.labels)

    def compute_scores(self, bits: Bits) -> Floats:
        return self._require_loaded(self._adapter).compute_scores(bits)

    def state(self) -> State:
        return self._trained_state | super().state()

    def load_state(self, state: State) -> None:
        from learners.meta.selection import LabelAdapter

        with self._translate_errors():
            self._adapter = LabelAdapter(self._make_method(), self._make_network(), state)
        # The state from `prepare` has no label window.
        self._trained_state = {"bits": self.bits[:0], "labels": self.labels[:0]} | state
        super().load_state(self._trained_state)
        if len(self.labels):
            self.fit()

    def _require_loaded[Component](self, component: Component | None) -> Component:
        if component is None:
            raise LearnerSpecError(
                f"{self.method_name} is not meta-trained. Pass the result of prepare to load_state."
            )
        return component

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except TrainingError as error:
            raise LearnerSpecError(f"{self.method_name}: {error}") from None

    def _get_training_inputs(self) -> tuple[int, Floats | None]:
        """Return the maximum support size, and the choice descriptions if predicting rewards."""
        return self.window, None

    def _make_method(self) -> "methods.MetaLearningMethod":
        from learners.meta.method_registry import make_method

        return make_method(self.method_name, vars(self))

    def _make_network(self) -> "NeuralNetwork":
        from learners.meta.networks import MlpBackbone, NeuralNetwork

        return NeuralNetwork(
            MlpBackbone((self.problem.n_bits, self.width, self.width)), self.problem.n_types
        )


@dataclass(eq=False, kw_only=True)
class GradientBasedLearner(FewShotLearner):
    """Adapts by gradient descent to labels or, with `feedback="rewards"`, to rewards.

    See `FewShotLearner` for the inherited parameters.

    Args:
        steps: The number of inner steps.
        inner_rate: The inner learning rate.
        feedback: Whether to adapt to "labels" or to "rewards".
        reward_window: The number of rewards to adapt to, with `feedback="rewards"`.
        exploration: The scale of the posterior standard deviation, with `feedback="rewards"`.
    """

    steps: BoundedSize = 5
    inner_rate: Positive = 0.1
    feedback: Literal["labels", "rewards"] = "labels"
    reward_window: Count = 200
    exploration: NonNegative = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._bandit: NetworkBandit | None = None

    @classmethod
    def addition(cls, **parameters: Any) -> str | None:
        if parameters.get("feedback") == "rewards":
            return "practice tasks, and Thompson sampling on the errors of the adapted network"
        return super().addition(**parameters)

    def select(self, requests: Requests) -> Indices:
        if self.feedback == "labels":
            return super().select(requests)
        return self._require_loaded(self._bandit).select(requests)

    def update(self, feedback: Feedback) -> None:
        if self.feedback == "labels":
            return super().update(feedback)
        return self._require_loaded(self._bandit).update(feedback)

    def stop_learning(self) -> None:
        super().stop_learning()
        if self._bandit:
            self._bandit.stop_learning()

    def state(self) -> State:
        return self._trained_state | self._bandit.get_state() if self._bandit else super().state()

    def load_state(self, state: State) -> None:
        if self.feedback == "labels":
            super().load_state(state)
            return
        from learners.meta.bandit import NetworkBandit
        from learners.meta.reward_model import RewardModel

        with self._translate_errors():
            model = RewardModel(self._make_method(), self._make_network(), state)
        self._trained_state = {key: state[key] for key in state if not key.startswith("errors.")}
        self._bandit = NetworkBandit(
            self.problem, self.rng, model, self.reward_window, self.exploration
        )
        self._bandit.load_state(state)

    def diagnostics(self) -> dict[str, float]:
        return self._bandit.get_diagnostics() if self._bandit else {}

    def _get_training_inputs(self) -> tuple[int, Floats | None]:
        from learners.meta.reward_model import describe_choices

        if self.feedback == "labels":
            return super()._get_training_inputs()
        return self.reward_window, describe_choices(self.problem)

    def _make_network(self) -> "NeuralNetwork":
        from learners.meta.networks import MlpBackbone, NeuralNetwork

        _, descriptions = self._get_training_inputs()
        if descriptions is None:
            return super()._make_network()
        n_inputs = self.problem.n_bits + descriptions.shape[1]
        # The regression loss has higher curvature than cross-entropy, so use a lower gain.
        return NeuralNetwork(MlpBackbone((n_inputs, self.width, self.width), gain=1.0), 1)


@dataclass(eq=False, kw_only=True)
class LaAnil(GradientBasedLearner):
    """Adapts only the last layer to a few labels; meta-trained with look-ahead (NAdam).

    From the paper "LaANIL: ANIL with Look-Ahead Meta-Optimization and Data Parallelism".

    See `GradientBasedLearner` for the inherited parameters.

    Args:
        weight_decay: The coefficient of the outer loop's L2 penalty.
    """

    method_name = "laanil"
    source = "LaANIL: ANIL with Look-Ahead Meta-Optimization and Data Parallelism"

    inner_rate: Positive = 0.108
    outer_rate: Positive = 0.009
    weight_decay: NonNegative = 1e-4


@dataclass(eq=False, kw_only=True)
class MloMaml(GradientBasedLearner):
    """Adapts every layer to a few labels; meta-trained on the loss after every inner step.

    From the paper "Model-agnostic multi-stage loss optimization meta learning".

    See `GradientBasedLearner` for the inherited parameters.

    Args:
        sigma: The smoothed mean absolute meta-gradient below which training switches from
            first-order to second-order gradients.
        anneal: The fraction of training from which only the last step's loss is used. 0 disables
            the multi-step loss.
        earliest_switch: The fraction of training before which `sigma` cannot trigger the switch.
        latest_switch: The fraction of training at which the switch is forced. It is replaced by
            `anneal / 2` if `0 < anneal <= latest_switch`.
    """

    method_name = "mlo-maml"
    source = "Model-agnostic multi-stage loss optimization meta learning"

    sigma: NonNegative = 0.002
    anneal: Share = 1.0
    earliest_switch: Share = 0.1
    latest_switch: Share = 0.5


class Maml(GradientBasedLearner):
    """Adapts every layer to a few labels, starting from meta-trained weights.

    Finn, Abbeel and Levine, "Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks",
    2017.

    See `GradientBasedLearner` for the inherited parameters.
    """

    method_name = "maml"
    source = "Model-agnostic meta-learning (MAML)"


class FoMaml(GradientBasedLearner):
    """MAML, meta-trained without second derivatives.

    The first-order approximation in Finn, Abbeel and Levine, "Model-Agnostic Meta-Learning for Fast
    Adaptation of Deep Networks", 2017.

    See `GradientBasedLearner` for the inherited parameters.
    """

    method_name = "fomaml"
    source = "First-order MAML"


class Anil(GradientBasedLearner):
    """Adapts only the last layer to a few labels, on meta-trained features.

    Raghu et al., "Rapid Learning or Feature Reuse? Towards Understanding the Effectiveness of
    MAML", 2020.

    See `GradientBasedLearner` for the inherited parameters.
    """

    method_name = "anil"
    source = "Almost no inner loop (ANIL)"


@dataclass(eq=False, kw_only=True)
class Pretrained(GradientBasedLearner):
    """Trained on all practice tasks jointly, then fine-tuned on a few labels.

    The pretraining baseline in Finn, Abbeel and Levine, "Model-Agnostic Meta-Learning for Fast
    Adaptation of Deep Networks", 2017. `steps` and `inner_rate` apply only to fine-tuning.

    See `GradientBasedLearner` for the inherited parameters.
    """

    method_name = "pretrained"
    source = "Joint training, then fine-tuning"

    steps: BoundedSize = 50
    inner_rate: Positive = 0.3
    # Permuted type indices leave joint training no signal, and a high rate causes dead ReLUs.
    outer_rate: Positive = 0.0001


@dataclass(eq=False, kw_only=True)
class MetaSgd(GradientBasedLearner):
    """Adapts every layer to a few labels, with a meta-trained learning rate for each weight.

    Li et al., "Meta-SGD: Learning to Learn Quickly for Few-Shot Learning", 2017. `inner_rate` is
    the initial value of the learned rates.

    See `GradientBasedLearner` for the inherited parameters.
    """

    method_name = "meta-sgd"
    source = "Meta-SGD"

    steps: BoundedSize = 1


class ProtoNet(FewShotLearner):
    """Selects the type with the nearest centroid of labelled requests, in meta-trained features.

    Snell, Swersky and Zemel, "Prototypical Networks for Few-shot Learning", 2017.

    See `FewShotLearner` for the inherited parameters.
    """

    method_name = "protonet"
    source = "Prototypical networks"


class MatchingNet(FewShotLearner):
    """Selects by a vote of the labelled requests, weighted by meta-trained cosine similarity.

    Vinyals et al., "Matching Networks for One Shot Learning", 2016.

    See `FewShotLearner` for the inherited parameters.
    """

    method_name = "matching-net"
    source = "Matching networks"


class Siamese(FewShotLearner):
    """Selects the type whose labelled requests a meta-trained Siamese network scores highest.

    Koch, Zemel and Salakhutdinov, "Siamese Neural Networks for One-shot Image Recognition", 2015.

    See `FewShotLearner` for the inherited parameters.
    """

    method_name = "siamese"
    source = "Siamese networks"
