# Two classes in a priority queue
epochs: 80
decide_every: 1
network:
  links: [{ends: [u, edge], delay: 3 ms}]
  clients: [u]
  eeps: {edge: {slots: 2, discipline: priority}}
proxylets:
  s: {quality: 0.3, execution_time: 10 ms}
  l: {quality: 0.9, execution_time: 100 ms}
  bulk: {quality: 0.5, execution_time: 150 ms}
workload:
  arrivals: {poisson: 22/s}
  classes:
    gold: {guarantee: 0.99, time_to_live: 400 ms, proxylets: [s, l], share: 2}
    batch: {guarantee: 0.5, time_to_live: 20 s, proxylets: [bulk, s]}
feedback: {criteria: [{weights: {quality: 1}}]}
