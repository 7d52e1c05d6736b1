"""Choices, services, request measures and rewards."""
