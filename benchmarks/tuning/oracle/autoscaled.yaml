# An autoscaler, with cold starts
epochs: 100
decide_every: 50
network:
  links: [{ends: [u, edge], delay: 3 ms}]
  clients: [u]
  eeps: {edge: {slots: 1, keep_alive: 15 s}}
proxylets:
  s: {quality: 0.6, execution_time: 10 ms, output_ratio: 0.05, start_up: 700 ms}
  m: {quality: 0.78, execution_time: 60 ms, output_ratio: 0.05, start_up: 700 ms}
  l: {quality: 0.9, execution_time: 300 ms, output_ratio: 0.05, start_up: 700 ms}
workload:
  arrivals: {poisson: 25/s}
  requests: {time_to_live: 2 s}
feedback: {criteria: [{weights: {quality: 3, latency: 1}}]}
processes: [autoscale]
