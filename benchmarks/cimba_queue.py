"""reference-job's M/M/4 queue, without the link, in cimba, which numba compiles for a C engine."""

import cimba
import numpy as np
from cimba import inputs

ARRIVAL_RATE, SLOT_COUNT, MEAN_EXECUTION_S = 280, 4, 0.010


class QueueModel(cimba.Model):
    interarrival_time: cimba.Input[float] = inputs.dist.exponential(mean=1 / ARRIVAL_RATE)
    execution_time: cimba.Input[float] = inputs.dist.exponential(mean=MEAN_EXECUTION_S)
    waiting_requests: cimba.Container
    mean_queue_length: cimba.Output[float]

    @cimba.process
    def generate_arrivals(self):
        while True:
            cimba.hold(self.interarrival_time.next())
            self.waiting_requests.put(1)

    @cimba.process(copies=SLOT_COUNT)
    def serve_requests(self):
        while True:
            self.waiting_requests.get(1)
            cimba.hold(self.execution_time.next())

    @cimba.on_end
    def record_queue_length(self):
        self.mean_queue_length = self.waiting_requests.mean_level()


def simulate_mean_latency(request_count):
    """Return the mean wait (by Little's law) plus the mean execution time. Keep no records."""
    model, window = QueueModel(), cimba.Window(warmup=0, duration=request_count / ARRIVAL_RATE)
    results = cimba.Experiment(model, replications=1, window=window, seed=1).run(workers=1)
    return float(np.mean(results[model].mean_queue_length.values)) / ARRIVAL_RATE + MEAN_EXECUTION_S
