"""An EEP's cache of proxylet code."""

from collections.abc import Callable


class CodeCache(dict[int, None]):
    """An LRU cache of proxylet type indices, ordered from least to most recently used."""

    def __init__(self, capacity: float, on_change: Callable[[int, bool], None]) -> None:
        self._capacity, self._on_change = capacity, on_change

    def touch(self, proxylet: int) -> bool:
        """Mark `proxylet` as the most recently used. Return whether it is cached."""
        if proxylet not in self:
            return False
        self[proxylet] = self.pop(proxylet)
        return True

    def install(self, proxylet: int) -> None:
        self[proxylet] = None
        self._on_change(proxylet, True)
        if len(self) > self._capacity:
            self._evict_type(next(iter(self)))

    def evict_all(self) -> None:
        for proxylet in list(self):
            self._evict_type(proxylet)

    def _evict_type(self, proxylet: int) -> None:
        del self[proxylet]
        self._on_change(proxylet, False)
