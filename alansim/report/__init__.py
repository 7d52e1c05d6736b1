"""Reads stored results and renders them as tables, figures and an HTML report."""
