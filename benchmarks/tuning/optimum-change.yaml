# Short epochs and delayed feedback. At the second change the chosen type's reward is about the same,
# but another type's becomes higher: only a learner that keeps exploring detects it.
epochs: 300
epoch_length: 12
network:
  links:
    - {ends: [town, edge], delay: 40 ms, bandwidth: 100 Mbit/s}
  clients: [town]
  eeps:
    edge: {slots: 24}
proxylets:
  cheap:   {bandwidth: 400 kbit/s, execution_time: 700 ms,  price: 3.5}
  quick:   {bandwidth: 1 Mbit/s,   execution_time: 120 ms,  price: 8}
  careful: {bandwidth: 2 Mbit/s,   execution_time: 1000 ms, price: 10}
  wide:    {bandwidth: 3 Mbit/s,   execution_time: 400 ms,  price: 6}
  narrow:  {bandwidth: 200 kbit/s, execution_time: 500 ms,  price: 5}
workload:
  arrivals: {poisson: 8/s}
  patterns: 40
  requests:
    bandwidth: {uniform: [200 kbit/s, 3 Mbit/s]}
    time_to_live: {uniform: [4 s, 10 s]}
    size: {uniform: [4 kB, 30 kB]}
feedback:
  criteria:
    - {from_epoch: 1, weights: {bandwidth: 1}}
    - {from_epoch: 91, weights: {price: 1}}
    - {from_epoch: 181, weights: {long_execution: 1}}
