version: 1
epochs: 3
epoch_length: 20
network:
  clients: [edge]
  eeps:
    edge: {slots: 2}
proxylets:
  plain: {quality: 0.25, execution_time: 1 ms}
  fine: {quality: 0.75, execution_time: 2 ms}
workload:
  arrivals: {poisson: 50/s}
  requests:
    size:
      uniform: [1 kB, 3 kB]
    time_to_live: 2 s
feedback:
  criteria:
  - weights: {quality: 1}
learner: thompson
seed: 1
