"""Runs, comparisons and sweeps, and their output files."""
