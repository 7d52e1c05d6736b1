"""The slots of one EEP, with running totals of their use and energy."""

import math

from alansim.schema.network import EepConfig


class SlotPool:
    """Meters the slots that a scheduler reports as busy.

    Attributes:
        total: The number of slots. A process may change it during a run.
        busy: The number in use. It exceeds `total` while requests hold slots that were removed.
        power: The watts that one busy slot adds.
    """

    def __init__(self, config: EepConfig) -> None:
        self._config = config
        self.total = self._provisioned = config.slots
        self.busy = 0
        self.power = config.compute_slot_power(config.slots)
        self._idle_power = config.power.idle if config.power else math.nan
        self._is_powered = True
        # Busy time is this offset + `busy` × now, so it needs no update as time passes.
        self.busy_time_offset = 0.0
        self._checkpoint_time, self._checkpoint_totals = 0.0, (0.0, 0.0, 0.0)

    def add_busy(self, count: int, now: float) -> None:
        """Mark `count` more slots as busy from `now` on. A negative `count` frees slots."""
        if self.busy > self.total:
            self._provision_slots(max(self.total, self.busy + count), now)
        self.busy += count
        self.busy_time_offset -= count * now

    def resize(self, total: int, now: float) -> None:
        """Set the number of slots. A busy slot that is removed draws power until it is freed."""
        self._provision_slots(max(total, self.busy), now)
        self.total = total

    def set_powered(self, is_powered: bool, now: float) -> None:
        """Start or stop drawing idle power."""
        self._provision_slots(self._provisioned, now)
        self._is_powered = is_powered

    def get_totals(self, now: float) -> tuple[float, float, float]:
        """Return busy slot-seconds, provisioned slot-seconds and joules, from 0 s to `now`."""
        previous_busy_time, provisioned_time, energy = self._checkpoint_totals
        busy_time, elapsed = self.busy_time_offset + self.busy * now, now - self._checkpoint_time
        busy_energy = (busy_time - previous_busy_time) * self.power
        return (
            busy_time,
            provisioned_time + self._provisioned * elapsed,
            energy + busy_energy + self._idle_power * elapsed * self._is_powered,
        )

    def _provision_slots(self, slot_count: int, now: float) -> None:
        self._checkpoint_time, self._checkpoint_totals = now, self.get_totals(now)
        self._provisioned, self.power = slot_count, self._config.compute_slot_power(slot_count)
