# Every request is distinct. The best type depends on the requested bandwidth and the loss tolerance.
epochs: 120
epoch_length: 60
network:
  links:
    - {ends: [town, edge], delay: 3 ms, bandwidth: 1 Gbit/s}
  clients: [town]
  eeps:
    edge: {slots: 10}
proxylets:
  a: {bandwidth: 5.4 Mbit/s, execution_time: 60 ms}
  b: {bandwidth: 1.1 Mbit/s, execution_time: 80 ms}
  c: {bandwidth: 3.6 Mbit/s, execution_time: 40 ms, loss: 1%}
  d: {bandwidth: 500 kbit/s, execution_time: 30 ms}
  e: {bandwidth: 8 Mbit/s,   execution_time: 90 ms}
  f: {bandwidth: 2.2 Mbit/s, execution_time: 50 ms}
  g: {bandwidth: 14 Mbit/s,  execution_time: 70 ms}
workload:
  arrivals: {poisson: 10/s}
  requests:
    bandwidth: {exponential: 4 Mbit/s}
    time_to_live: {uniform: [4 s, 9 s]}
    size: {lognormal: {median: 30 kB, sigma: 0.5}}
    loss: {uniform: [0%, 4%]}
    guarantee: {uniform: [0, 1]}
encoding:
  bits_per_field: 7
feedback:
  criteria:
    - {from_epoch: 1, weights: {fit: 1}}
