import signal

import pytest


@pytest.fixture
def default_sigint_handler():
    """Restore SIGINT, which a shell's background job and its subprocesses ignore."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)
