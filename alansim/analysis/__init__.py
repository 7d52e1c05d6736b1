"""Analytical estimates that need no simulation: idle-network rewards and offered load."""
