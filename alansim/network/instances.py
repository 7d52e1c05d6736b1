"""An EEP's pool of instances, for the types that have a `start_up` time."""

from collections import OrderedDict, defaultdict, deque


class Instance:
    """An instance that is ready at `ready_time`. `is_used` is set when a job first acquires it."""

    __slots__ = ("idle_since", "is_used", "proxylet", "ready_time")

    idle_since: float

    def __init__(self, proxylet: int, ready_time: float) -> None:
        self.proxylet, self.ready_time, self.is_used = proxylet, ready_time, False


class InstancePool:
    """One EEP's instances. Expired instances are removed lazily, so none needs a timer."""

    def __init__(self, limit: int, keep_alive: float, tolerance: float) -> None:
        self._limit, self._keep_alive, self._tolerance = limit, keep_alive, tolerance
        self._idle: OrderedDict[Instance, None] = OrderedDict()
        """The idle instances, in descending order of idle time."""
        self._idle_by_type: dict[int, deque[Instance]] = defaultdict(deque)
        self._count = 0
        self._lifetime_offset = 0.0
        """The sum of all termination times, minus the sum of all creation times."""

    def acquire(self, proxylet: int, start_up: float, now: float) -> Instance:
        """Return the most recently used idle instance of type `proxylet`, or create one."""
        self._remove_expired(now)
        if idle_instances := self._idle_by_type[proxylet]:
            del self._idle[instance := idle_instances.pop()]
            return instance
        self.trim_idle(self._limit - 1, now)
        self._count += 1
        self._lifetime_offset -= now
        return Instance(proxylet, now + start_up)

    def release(self, instance: Instance, now: float) -> None:
        instance.idle_since = now
        self._idle[instance] = None
        self._idle_by_type[instance.proxylet].append(instance)
        if self._count > self._limit:
            self.trim_idle(self._limit, now)

    def set_limit(self, limit: int, now: float) -> None:
        """Set the instance count above which idle instances are terminated."""
        self._limit = limit
        self.trim_idle(limit, now)

    def trim_idle(self, max_count: int, now: float) -> None:
        """Terminate idle instances, longest idle first, until at most `max_count` exist."""
        self._remove_expired(now)
        while self._idle and self._count > max_count:
            self._terminate_longest_idle(now)

    def list_idle(self) -> list[tuple[int, float]]:
        """Return each idle instance's type and `idle_since`, oldest first. Some may be expired."""
        return [(instance.proxylet, instance.idle_since) for instance in self._idle]

    def get_total_time(self, now: float) -> float:
        """Return the instance-seconds from 0 s to `now`."""
        self._remove_expired(now)
        return self._lifetime_offset + self._count * now

    def _remove_expired(self, now: float) -> None:
        while self._idle:
            expiry_time = next(iter(self._idle)).idle_since + self._keep_alive
            if expiry_time - now > self._tolerance:
                return
            self._terminate_longest_idle(expiry_time)

    def _terminate_longest_idle(self, time: float) -> None:
        instance, _ = self._idle.popitem(last=False)
        self._idle_by_type[instance.proxylet].popleft()
        self._count -= 1
        self._lifetime_offset += time
