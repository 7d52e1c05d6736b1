"""Contextual bandits that share one reward model and differ in their exploration."""
