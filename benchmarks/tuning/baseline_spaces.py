"""Search spaces of the bandits and the baseline classifiers for tune.py."""

LINEAR_MODEL_SPACE = {
    "prior": [0.6, 0.8, 1.0],
    "type_spread": [0.15, 0.3],
    "bit_spread": [0.04, 0.07, 0.1, 0.15],
    "drift": [1e-5, 1e-4, 1e-3],
    "threshold": [10, 15, 25],
}

SPACES = {
    "thompson": {"exploration": [0.3, 0.5, 0.7, 1], **LINEAR_MODEL_SPACE},
    "thompson(feedback=performance)": {"exploration": [0.15, 0.3, 0.5], **LINEAR_MODEL_SPACE},
    "linucb": {"exploration": [0.5, 1, 2, 3], **LINEAR_MODEL_SPACE},
    "epsilon-greedy": {"epsilon": [0.003, 0.01, 0.03], "trials": [2, 5, 10], **LINEAR_MODEL_SPACE},
    "logistic": {"penalty": [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3]},
    "nearest-neighbour": {"reach": [0.03, 0.1, 0.2, 0.5, 1, 2], "relevance": [0, 0.5, 1, 2, 4]},
    "perceptron": {"window": [5, 10, 15, 25, 50], "rate": [0.05, 0.1, 0.2, 0.3, 0.5, 0.8]},
    "mlp": {
        "window": [10, 15, 25, 50],
        "hidden": [16, 64],
        "rate": [0.1, 0.2, 0.4],
        "steps": [3, 10],
        "decay": [0, 0.003, 0.02],
    },
    "benchmarks/vowpal.py:VowpalWabbit": {
        "method": ["epsilon", "squarecb"],
        "epsilon": [0.02, 0.05, 0.1],
        "gamma_scale": [10, 30, 100, 300],
        "rate": [0.05, 0.15, 0.5, 1.5],
        "power_t": [0, 0.5],
        "baseline": [0.5, 1],
    },
}
