"""Profiles real services, and runs a learner against them."""
