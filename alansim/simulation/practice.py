"""Practice tasks for learners that meta-train: variations on a scenario, on an idle network.

The tasks must not leak the solution, so nothing here reads the scenario's criteria, events,
failures or seed. A task with labels permutes the type indices. A task with rewards keeps the
indices, and therefore uses only each type's advertised properties.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from alansim.analysis.idle import compute_expected_rewards
from alansim.clock import Clock
from alansim.model.rewards import Reward
from alansim.model.services import Catalogue
from alansim.model.terms import TERMS
from alansim.network.paths import RoutingTables
from alansim.network.phase import Phase, Router
from alansim.random_streams import create_random_stream
from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import Conditions
from alansim.schema.distributions import Constant
from alansim.schema.services import Proxylet
from alansim.version import __version__
from alansim.workload.encoder import Encoder
from alansim.workload.population import DRAWS_PER_REQUEST, FieldValues, Population
from alansim.workload.source import RequestBatch
from learners import FIELDS
from learners.arrays import Floats, Indices

# Log-normal sigmas of the factors that scale a class's field and a type's property.
FIELD_SPREAD, TYPE_SPREAD, ADVERTISED_SPREAD = 0.15, 0.3, 0.15
MAX_TYPE_COUNT, MAX_TERM_COUNT = 16, 3
# Under most criteria one type is optimal for nearly every request, which makes a trivial task. With
# `RESAMPLE_PROBABILITY`, the criterion is resampled while one type exceeds `MAX_LABEL_SHARE`.
RESAMPLE_PROBABILITY, MAX_ATTEMPTS, MAX_LABEL_SHARE = 0.8, 6, 0.8
SECONDS_PER_DAY = 86_400.0

_SCALED_PROPERTIES = ("bandwidth", "output_ratio", "loss", "price")


class PracticeTaskGenerator:
    """Implements `learners.PracticeTasks` for a scenario."""

    def __init__(self, scenario: Scenario, encoder: Encoder) -> None:
        self._scenario, self._encoder = scenario, encoder

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the tasks' inputs. It omits load and queues, so such a sweep trains once."""
        settings, layout = self._scenario.settings, self._scenario.layout
        sources = (
            __version__,
            self._encoder,
            self._term_names,
            settings.feedback.charging,
            [dict(config, code_size=None) for config in settings.proxylets.values()],
            (settings.workload.requests, settings.workload.classes),
            (list(layout.nodes), layout.links, layout.clients, layout.server),
            {
                name: (eep.speed, eep.hardware, eep.price, eep.compute_slot_power(eep.slots))
                for name, eep in layout.eeps.items()
            },
            (layout.reverse_bandwidths, layout.link_energy, settings.feedback.energy_budget),
            (settings.workload.content, settings.workload.fields),
            settings.network.routing,
            [link.bandwidth_trace for link in settings.network.links],
            self._scenario.file_hashes,
        )
        digest = hashlib.sha256(repr(sources).encode())
        trace = self._scenario.trace
        # Hashing sample tasks detects changes to the code that generates them.
        rng = create_random_stream(0, "practice fingerprint")
        examples = (*self.sample(rng, 4, 32), *self.sample_rewards(rng, 4, 32))
        # The samples may omit a reward term, and plugin terms can change between runs.
        [task] = self._generate_tasks(rng, 1, 32, TYPE_SPREAD)
        terms = [self._compute_expected_rewards(*task, {term: 1.0}) for term in self._term_names]
        for array in (*(trace.fields.values() if trace else ()), *examples, *terms):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def sample(
        self, rng: np.random.Generator, n_tasks: int, n_rows: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
        bits = np.empty((n_tasks, n_rows, self._encoder.n_bits), np.uint8)
        labels = np.empty((n_tasks, n_rows), np.intp)
        for task, (requests, phase) in enumerate(
            self._generate_tasks(rng, n_tasks, n_rows, TYPE_SPREAD)
        ):
            for _ in range(MAX_ATTEMPTS if rng.random() < RESAMPLE_PROBABILITY else 1):
                best_choices = self._compute_expected_rewards(
                    requests, phase, _sample_criterion(rng, self._term_names)
                ).argmax(1)
                if np.bincount(best_choices).max() <= MAX_LABEL_SHARE * n_rows:
                    break
            bits[task] = self._encoder.encode(requests.values)
            labels[task] = rng.permutation(len(self._scenario.choices))[best_choices]
        return bits, labels

    def sample_rewards(
        self, rng: np.random.Generator, n_tasks: int, n_rows: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.intp], NDArray[np.float64]]:
        bits = np.empty((n_tasks, n_rows, self._encoder.n_bits), np.uint8)
        choices, rewards = np.empty((n_tasks, n_rows), np.intp), np.empty((n_tasks, n_rows))
        index_by_name = {name: index for index, name in enumerate(self._scenario.choices)}
        advertised = self._advertised_tasks
        tasks = advertised._generate_tasks(rng, n_tasks, n_rows, ADVERTISED_SPREAD)
        for task, (requests, phase) in enumerate(tasks):
            expected = advertised._compute_expected_rewards(
                requests, phase, _sample_criterion(rng, advertised._term_names)
            )
            sampled_choices = rng.integers(expected.shape[1], size=n_rows)
            bits[task] = self._encoder.encode(requests.values)
            choices[task] = np.take(
                [index_by_name[name] for name in phase.catalogue.scenario.choices], sampled_choices
            )
            rewards[task] = expected[np.arange(n_rows), sampled_choices]
        return bits, choices, rewards

    def _generate_tasks(
        self, rng: np.random.Generator, task_count: int, row_count: int, spread: float
    ) -> Iterator[tuple[RequestBatch, Phase]]:
        """Yield each task's requests, and its network with perturbed types."""
        scenario = self._scenario
        tables = RoutingTables(scenario)
        population = Population(scenario.settings.workload, seed=0)
        for _ in range(task_count):
            classes, values = self._sample_requests(rng, population, row_count)
            clients = rng.integers(len(scenario.layout.clients), size=row_count)
            arrivals = np.full(
                row_count, rng.uniform(0, SECONDS_PER_DAY)
            )  # Links' rates can follow a trace.
            zeros, draws = np.zeros(row_count), (np.arange(row_count) + 0.5) / row_count
            ids = np.arange(row_count)
            requests = RequestBatch(
                ids,
                scenario.get_epoch(ids),
                arrivals,
                clients,
                classes,
                values,
                zeros,
                zeros,
                zeros,
                zeros,
                draws,
                [],
            )
            catalogue = Catalogue(self._perturb_types(rng, spread))
            yield requests, Phase(Router(catalogue, tables), Conditions())

    def _compute_expected_rewards(
        self, requests: RequestBatch, phase: Phase, weights: dict[str, float]
    ) -> Floats:
        return compute_expected_rewards(
            requests, phase, Reward(weights, self._scenario), Clock(SECONDS_PER_DAY)
        )

    @functools.cached_property
    def _advertised_tasks(self) -> PracticeTaskGenerator:
        """A task generator for the scenario with advertised properties replacing actual ones."""
        types = dict(self._scenario.settings.proxylets)
        for name, config in types.items():
            if overrides := config.advertised:
                hardware = {
                    hardware_name: properties.with_overrides(overrides)
                    for hardware_name, properties in config.hardware.items()
                }
                types[name] = config.with_overrides(overrides).model_copy(
                    update={"hardware": hardware}
                )
        return PracticeTaskGenerator(self._replace_types(types), self._encoder)

    @functools.cached_property
    def _term_names(self) -> list[str]:
        catalogue = Catalogue(self._scenario)
        return [name for name, term in TERMS.items() if term.is_defined(catalogue)]

    @functools.cached_property
    def _extreme_type_indices(self) -> Indices:
        """The slowest and the most expensive type, which keep every reward term defined."""
        types = self._scenario.settings.proxylets.values()
        return np.asarray(
            np.argmax([(config.execution_time.mean, config.price) for config in types], 0)
        )

    def _sample_requests(
        self, rng: np.random.Generator, population: Population, request_count: int
    ) -> tuple[Indices, FieldValues]:
        """Sample requests with perturbed class shares and randomly scaled fields."""
        configured_shares = population.get_class_shares(Conditions())
        shares = (configured_shares + rng.dirichlet(np.ones(len(configured_shares)))) / 2
        classes, values = population.draw_without_patterns(
            rng.random((request_count, DRAWS_PER_REQUEST)), shares
        )
        if trace := self._scenario.trace:
            rows = rng.integers(len(trace.arrivals), size=request_count)
            for name, column in trace.fields.items():
                if name != "work":
                    values[name] = column[rows]
        population.add_user_fields(values, lambda _: rng)
        for name in FIELDS:
            values[name] *= rng.lognormal(0, FIELD_SPREAD, len(shares))[classes]
        return classes, values

    def _perturb_types(self, rng: np.random.Generator, spread: float) -> Scenario:
        """Return the scenario with a subset of its types, and each property randomly scaled."""
        settings, names = self._scenario.settings, self._scenario.types
        types = {}
        for index in np.union1d(
            rng.permutation(len(names))[:MAX_TYPE_COUNT], self._extreme_type_indices
        ):
            config = settings.proxylets[names[index]]
            factors = rng.lognormal(0, spread, len(_SCALED_PROPERTIES) + 1).tolist()
            # A constant execution time needs 1/16 of the oracle's computation for a distribution.
            overrides = {"execution_time": Constant(config.execution_time.mean * factors.pop())}
            overrides |= {key: getattr(config, key) * factors.pop() for key in _SCALED_PROPERTIES}
            types[names[index]] = config.model_copy(update=overrides)
        return self._replace_types(types)

    def _replace_types(self, types: dict[str, Proxylet]) -> Scenario:
        settings = self._scenario.settings.model_copy(update={"proxylets": types})
        return dataclasses.replace(self._scenario, settings=settings)


def _sample_criterion(rng: np.random.Generator, terms: list[str]) -> dict[str, float]:
    selected_terms = rng.permutation(terms)[: rng.integers(MAX_TERM_COUNT) + 1].tolist()
    return dict(
        zip(selected_terms, rng.dirichlet(np.ones(len(selected_terms))).tolist(), strict=True)
    )
