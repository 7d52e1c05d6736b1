"""A network-free environment: pattern classes, each with a fixed reward for every type."""

import numpy as np
import pytest

from learners import Feedback, Problem, Requests


class PatternEnvironment:
    def __init__(self, rewards, seed=0):
        self.rewards = np.array(rewards, float)
        self.rng = np.random.default_rng(seed)
        n_classes, n_types = self.rewards.shape
        self.problem = Problem(n_types, 25)
        bands = (np.arange(n_classes)[:, None] + np.arange(5)) % 4
        one_hot = np.eye(5, dtype=np.uint8)
        self.patterns = (one_hot[bands] + one_hot[bands + 1]).reshape(n_classes, 25)
        self.available = np.ones(n_types, bool)
        self.issued_count = 0

    def generate_requests(self, request_count):
        classes = self.rng.integers(len(self.rewards), size=request_count)
        ids = self.issued_count + np.arange(request_count)
        self.issued_count += request_count
        available = np.broadcast_to(self.available, (request_count, len(self.available)))
        return classes, Requests(ids, self.patterns[classes], None, None, available, None, None)

    def run_epochs(self, learner, epoch_count, epoch_length=50, delay=0, noise=0.0):
        """Return each epoch's performance. Its feedback is delivered `delay` epochs late."""
        performances, pending = [], []
        for _ in range(epoch_count):
            classes, requests = self.generate_requests(epoch_length)
            types = learner.select(requests)
            assert self.available[types].all()
            performances.append(self.rewards[classes, types].mean())
            p = float(np.clip(performances[-1] + noise * self.rng.normal(), 0, 1))
            labels = self.rewards[classes].argmax(axis=1)
            pending.append(Feedback(0.0, p, requests.ids, requests.bits, types, labels=labels))
            if len(pending) > delay:
                learner.update(pending.pop(0))
        return np.array(performances)


@pytest.fixture
def make_env():
    return PatternEnvironment
