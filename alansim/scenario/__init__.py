"""Scenario files and the files that they reference."""
