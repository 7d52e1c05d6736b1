"""Schedulers, which decide when each request at an EEP runs."""
