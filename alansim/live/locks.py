"""A lock that no other thread holds while the process forks."""

import os
import sys
import threading
import weakref

_registry_lock = threading.RLock()
_registry: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_acquired_locks: list[threading.RLock] = []


def create_fork_safe_lock() -> threading.RLock:
    """Return a lock that `os.fork` waits for, so a child inherits the state it guards intact."""
    lock = threading.RLock()
    with _registry_lock:
        _registry.add(lock)
    return lock


def _acquire_locks() -> None:
    _registry_lock.acquire()
    for lock in list(_registry):
        lock.acquire()
        _acquired_locks.append(lock)


def _release_locks() -> None:
    while _acquired_locks:
        _acquired_locks.pop().release()
    _registry_lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
