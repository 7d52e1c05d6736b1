# An autoscaler under bursty arrivals. All values are synthetic.
# alansim run examples/autoscaled.yaml --plugin examples/autoscaler.py
duration: 30 min
epoch_length: 50
network:
  links:
    - {ends: [users, edge], delay: 5 ms}
  clients: [users]
  eeps:
    edge: {slots: 2, keep_alive: 60 s}
proxylets:
  function: {execution_time: {exponential: 400 ms}, start_up: 500 ms}
workload:
  arrivals:
    bursty:
      - {rate: 2/s, mean_duration: 180 s}
      - {rate: 20/s, mean_duration: 90 s}
  requests: {time_to_live: 3 s}
feedback:
  criteria:
    - {from_epoch: 1, weights: {latency: 1}}
processes: [autoscale]
learner: random
