# Five times the load for a third of the run, decided an epoch at a time.
epochs: 150
decide_every: 50
network:
  links:
    - {ends: [town, edge], delay: 4 ms, bandwidth: 1 Gbit/s}
    - {ends: [edge, origin], delay: 15 ms, bandwidth: 1 Gbit/s}
  clients: [town]
  eeps: {edge: {slots: 3, queue: 20}}
  server: origin
proxylets:
  plain: {bandwidth: 1 Mbit/s, execution_time: 15 ms}
  light: {bandwidth: 1 Mbit/s, execution_time: {exponential: 90 ms}, output_ratio: 0.55}
  middling: {bandwidth: 1 Mbit/s, execution_time: 280 ms, output_ratio: 0.3}
  hard: {bandwidth: 1 Mbit/s, execution_time: {uniform: [400 ms, 600 ms]}, output_ratio: 0.08}
workload:
  arrivals: {poisson: 3/s}
  requests: {time_to_live: {uniform: [2.5 s, 4 s]}, size: {uniform: [150 kB, 350 kB]}}
feedback: {criteria: [{weights: {latency: 1}}]}
events:
  - {epoch: 51, surge: 5}
  - {epoch: 101, surge: 1}
