"""Baselines: static policies, reference policies and standard classifiers."""
