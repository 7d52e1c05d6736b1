# Requests too rare to keep an instance alive
epochs: 60
decide_every: 1
network:
  links: [{ends: [u, edge], delay: 5 ms}]
  clients: [u]
  eeps: {edge: {slots: 50, keep_alive: 5 s}}
proxylets:
  jvm: {quality: 0.9, execution_time: 50 ms, start_up: 3 s}
  wasm: {quality: 0.8, execution_time: 150 ms, start_up: 10 ms}
workload:
  arrivals: {poisson: 0.1/s}
  requests: {time_to_live: 2 s}
feedback: {criteria: [{weights: {quality: 1, latency: 1}}]}
