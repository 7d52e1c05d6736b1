"""A scheduler that serves the waiting request with the earliest deadline, without pre-emption.

alansim run inference --plugin examples/earliest_deadline.py \
    --set network.eeps.edge.scheduler=EarliestDeadlineFirst
"""

import heapq

import alansim


class EarliestDeadlineFirst(alansim.Scheduler):
    """Each request occupies one slot and runs to completion."""

    def __init__(self, eep):
        super().__init__(eep)
        self.heap = []

    def submit(self, job, now):
        heapq.heappush(self.heap, (job.deadline, job.id, job))
        self.dispatch(now)

    def dispatch(self, now):
        while self.heap and self.slots.busy < self.slots.total:
            _, _, job = heapq.heappop(self.heap)
            if not job.has_ended:
                self.slots.add_busy(1, now)
                self.eep.start(job, now)

    def cancel(self, job, now):
        """Leave the job in the heap, where `dispatch` skips it."""

    def release(self, job, now):
        self.slots.add_busy(-1, now)

    def get_load(self):
        return self.slots.busy + self.eep.waiting_count
