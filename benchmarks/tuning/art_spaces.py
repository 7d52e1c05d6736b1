"""Search spaces of the ART family for tune.py. `art` and `lvq` use snap-drift's result."""

SPACES = {
    "snap-drift": {
        "winners": [2, 3],
        "feature_vigilance": [0.6, 0.7, 0.8],
        "drift": [0.05, 0.2],
        "exploration": [0.8, 0.9, 1.0],
        "optimism": [0.2, 0.3, 0.4],
        "retention": [0.3, 0.5, 0.7],
    },
    "smart": {
        "nodes": [4, 8, 32, 128],
        "nets": [4, 64],
        "vigilance": [0.0, 0.2, 0.4, 0.6, 0.8],
        "bias": [0.1, 2.0, 30.0],
    },
}
