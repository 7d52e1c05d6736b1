import dataclasses

import numpy as np
import pytest

from learners import Feedback, Problem, Requests
from learners.art import credit_kernel, design, selection
from learners.art.snap_drift import Art, Lvq, SnapDrift

DISTINCT_BEST_TYPES = 0.2 + 0.7 * np.eye(3, 5)
SHARED_BEST_TYPE = np.tile([0.3, 0.1, 0.9, 0.5, 0.6], (3, 1))
RESELECT_MODES = ["none", "provisional", "credit"]


def create_learner(env, learner_class=SnapDrift, seed=1, **parameters):
    return learner_class(env.problem, np.random.default_rng(seed), **parameters)


def generate_random_requests(env, request_count):
    """Return requests with random bits, so that the weights keep changing."""
    bits = env.rng.integers(2, size=(request_count, 25), dtype=np.uint8)
    return dataclasses.replace(env.generate_requests(request_count)[1], bits=bits)


def select_and_update(learner, requests, p):
    types = learner.select(requests)
    learner.update(Feedback(0.0, p, requests.ids, requests.bits, types))
    return types


@pytest.mark.parametrize(
    ("epoch_count", "options"),
    [
        (60, {}),
        (60, {"delay": 3}),
        (150, {"noise": 0.1}),
        (1000, {"epoch_length": 1}),
        (60, {"epoch_length": 2000}),
    ],
)
def test_credit_learns_best_type_of_each_class(make_env, epoch_count, options):
    env = make_env(DISTINCT_BEST_TYPES)
    assert (
        env.run_epochs(create_learner(env), epoch_count, **options)[-epoch_count // 3 :].mean()
        > 0.85
    )


def test_single_category_maps_all_classes_to_one_type(make_env):
    env = make_env(DISTINCT_BEST_TYPES)
    learner = create_learner(env, categories=1)
    assert env.run_epochs(learner, 60)[-20:].mean() == pytest.approx(0.2 + 0.7 / 3, abs=0.04)
    assert len(set(learner.select(env.generate_requests(50)[1]))) == 1


def test_provisional_reselection_outperforms_weight_rule_alone(make_env):
    def measure_final_performance(reselect, seed):
        env = make_env(SHARED_BEST_TYPE, seed)
        return env.run_epochs(create_learner(env, seed=seed, reselect=reselect), 60)[-20:].mean()

    weight_rule_only, provisional = (
        np.mean([measure_final_performance(mode, seed) for seed in range(20)])
        for mode in RESELECT_MODES[:2]
    )
    assert weight_rule_only == pytest.approx(SHARED_BEST_TYPE.mean(), abs=0.06)
    assert provisional > 0.75


def test_recovers_from_reward_change(make_env):
    env = make_env(SHARED_BEST_TYPE)
    learner = create_learner(env)
    env.run_epochs(learner, 50)
    env.rewards[:, 2] = 0.1
    assert env.run_epochs(learner, 30)[14:].mean() > 0.55


@pytest.mark.parametrize("reselect", RESELECT_MODES)
def test_unavailable_types_are_never_chosen(make_env, reselect):
    env = make_env(SHARED_BEST_TYPE)
    learner = create_learner(env, reselect=reselect)
    env.run_epochs(learner, 20)
    env.available[:4] = False
    assert env.run_epochs(learner, 5) == pytest.approx(0.6)


def test_exploration_stops_at_maximum_performance(make_env):
    env = make_env([[0.2, 1.0, 0.9, 0.5]])
    performances = env.run_epochs(create_learner(env), 40)
    assert (performances[performances.argmax() :] == 1).all()


def test_newly_available_type_is_explored(make_env):
    env = make_env(SHARED_BEST_TYPE)
    learner = create_learner(env)
    env.available[2] = False
    env.run_epochs(learner, 50)
    env.available[2] = True
    assert env.run_epochs(learner, 20)[10:].mean() > 0.85


def test_converges_with_300_types(make_env):
    env = make_env([np.random.default_rng(0).random(300)] * 3)
    assert env.run_epochs(create_learner(env), 120)[-30:].mean() > 0.8


def test_delayed_feedback_uses_category_recorded_at_selection(make_env):
    env = make_env(DISTINCT_BEST_TYPES)
    learner = create_learner(env)
    classes, requests = env.generate_requests(20)
    types = learner.select(requests)
    select_and_update(learner, generate_random_requests(env, 200), 0.0)
    before = learner.map.counts.copy()
    in_first_class = classes == classes[0]
    ids, bits = requests.ids[in_first_class], requests.bits[in_first_class]
    learner.update(Feedback(0.0, 0.5, ids, np.zeros_like(bits), types[in_first_class]))
    assert (learner.map.counts - before).tolist() == [in_first_class.sum()] + [0] * (
        len(before) - 1
    )


@pytest.mark.parametrize("reselect", RESELECT_MODES)
def test_choices_are_independent_of_batch_size(make_env, reselect):
    env = make_env(DISTINCT_BEST_TYPES)
    unsplit, split = (create_learner(env, reselect=reselect) for _ in range(2))
    for p in env.rng.random(10):
        requests = generate_random_requests(env, 30)
        batches = (
            Requests(
                requests.ids[rows],
                requests.bits[rows],
                None,
                None,
                requests.available[rows],
                None,
                None,
            )
            for rows in (slice(1), slice(1, 1), slice(1, 12), slice(12, 30))
        )
        types = np.concatenate([split.select(batch) for batch in batches])
        split.update(Feedback(0.0, p, requests.ids, requests.bits, types))
        assert (select_and_update(unsplit, requests, p) == types).all()


@pytest.mark.parametrize("reselect", RESELECT_MODES)
@pytest.mark.parametrize("epoch_count", [0, 7, 200])
def test_loaded_learner_matches_original(make_env, reselect, epoch_count):
    env = make_env(DISTINCT_BEST_TYPES)
    saved, loaded = (create_learner(env, seed=seed, reselect=reselect) for seed in (1, 2))
    env.run_epochs(saved, epoch_count)
    loaded.load_state(saved.state())
    loaded.rng.bit_generator.state = saved.rng.bit_generator.state
    for p in env.rng.random(20):
        requests = generate_random_requests(env, 30)
        assert (
            select_and_update(saved, requests, p) == select_and_update(loaded, requests, p)
        ).all()


def test_incompatible_state_is_rejected(make_env):
    env = make_env(DISTINCT_BEST_TYPES)
    state = create_learner(env).state()
    with pytest.raises(ValueError, match="parameters, bits and types"):
        create_learner(env, categories=5).load_state(state)
    with pytest.raises(ValueError, match="live must be from 0 to"):
        create_learner(env).load_state(state | {"dp_art.totals": np.array([5000.0, 0, 0])})


@pytest.mark.parametrize(("learner_class", "p"), [(Art, 0.0), (Lvq, 1.0)])
def test_art_and_lvq_are_snap_drift_at_a_fixed_p(make_env, learner_class, p):
    env = make_env(DISTINCT_BEST_TYPES)
    fixed, snap_drift = create_learner(env, learner_class), create_learner(env)
    snap_drift.p = p
    for _ in range(5):
        requests = generate_random_requests(env, 30)
        select_and_update(fixed, requests, 0.5)
        select_and_update(snap_drift, requests, p)
    assert (fixed.dp_art.top_down == snap_drift.dp_art.top_down).all()
    assert (fixed.sp_art.top_down == snap_drift.sp_art.top_down).all()
    assert np.isin(fixed.dp_art.top_down, [0, 1]).all() == (learner_class is Art)


@pytest.mark.parametrize(
    ("training", "expected"),
    [("simultaneous", [[True, True]] * 2), ("interleaved", [[False, True], [True, False]])],
)
def test_training_mode_sets_which_layers_learn(make_env, training, expected):
    env = make_env(DISTINCT_BEST_TYPES)
    learner = create_learner(env, training=training)
    select_and_update(learner, generate_random_requests(env, 10), 0.5)
    for layers_learn in expected:
        before = learner.dp_art.weight_movement, learner.sp_art.weight_movement
        select_and_update(learner, generate_random_requests(env, 30), 0.5)
        assert [
            learner.dp_art.weight_movement > before[0],
            learner.sp_art.weight_movement > before[1],
        ] == layers_learn


def test_diagnostics_match_expected_values(make_env):
    env = make_env(SHARED_BEST_TYPE)
    learner = create_learner(env, reselect="none", feature_vigilance=0.9)
    _, requests = env.generate_requests(50)
    types = learner.select(requests)
    # Three patterns commit a node in each layer: ten bits in dP-ART, and one in sP-ART.
    expected = {"live_categories": 3, "weight_movement": 3 * 11 / 50, "reselected_share": 0}
    assert learner.diagnostics() == expected
    env.available[types[0]] = False
    learner.select(requests)
    assert learner.diagnostics() == expected | {"weight_movement": 0, "reselected_share": 1 / 50}


@pytest.mark.parametrize(("n_types", "n_bits"), [(1, 25), (3, 1), (3, 5), (3, 7), (3, 10)])
def test_unusual_shapes_and_layouts_do_not_recompile(n_types, n_bits):
    rng = np.random.default_rng(0)
    learner = SnapDrift(Problem(n_types, n_bits), rng, drift=1, retention=0, exploration=1)
    for start in range(0, 100, 5):
        bits = np.asfortranarray(rng.integers(2, size=(5, n_bits)))
        available = np.broadcast_to(True, (5, n_types))
        requests = Requests(start + np.arange(5), bits, None, None, available, None, None)
        assert select_and_update(learner, requests, start % 2).max() < n_types
    kernels = (
        selection.select,
        design.accumulate_features,
        credit_kernel.extend_factors,
        credit_kernel.sample_posterior,
    )
    assert [len(function.signatures) for function in kernels] == [1] * 4


def test_source_and_addition_separate_published_method_from_extensions():
    assert all(phrase in SnapDrift.source for phrase in ("weight rule", "no map", "metafiles"))
    additions = [SnapDrift.addition(reselect=reselect) for reselect in RESELECT_MODES]
    assert additions[:2] == [None, "provisional reselection"]
    assert additions[2] == "credit reselection, reading metafiles and load"
    assert SnapDrift.addition(metafiles=False) == "credit reselection, reading load"
    assert SnapDrift.addition(metafiles=False, load=False) == "credit reselection"


@pytest.mark.parametrize("reselect", RESELECT_MODES)
def test_frozen_choices_are_independent_of_history(make_env, reselect):
    env = make_env(DISTINCT_BEST_TYPES)
    learner = create_learner(env, reselect=reselect)
    env.run_epochs(learner, 10)
    learner.stop_learning()
    probe_requests = generate_random_requests(env, 200)
    first = learner.select(probe_requests)
    learner.select(generate_random_requests(env, 2000))
    assert (learner.select(probe_requests) == first).all()
    assert learner.diagnostics()["live_categories"] > 0
