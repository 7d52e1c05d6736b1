version: 1
seed: 1
epochs: 3
epoch_length: 20
network:
  links:
  - ends: [campus, edge]
    delay: 2 ms
    bandwidth: 100 Mbit/s
  - ends: [edge, origin]
    delay: 20 ms
    bandwidth: 10 Mbit/s
  clients: [campus]
  eeps:
    edge: {slots: 2, queue: 8, cache: 2}
  server: origin
  proxylet_server: origin
proxylets:
  slow: {bandwidth: 200 kbit/s, execution_time: 400 ms, code_size: 10 kB}
  middling:
    bandwidth: 500 kbit/s
    execution_time: {exponential: 50 ms}
    code_size: 10 kB
  fast: {bandwidth: 1 Mbit/s, execution_time: 10 ms, code_size: 10 kB}
workload:
  arrivals: {poisson: 4/s}
  requests:
    size:
      uniform: [5 kB, 15 kB]
    time_to_live:
      uniform: [0.5 s, 3 s]
feedback:
  criteria:
  - from_epoch: 1
    weights: {bandwidth: 1}
  - from_epoch: 3
    weights: {long_execution: 1}
learner: snap-drift
events:
- {epoch: 2, surge: 2}
