# Work with a heavy tail
epochs: 80
decide_every: 50
network:
  links: [{ends: [u, edge], delay: 3 ms}]
  clients: [u]
  eeps: {edge: {slots: 2}}
proxylets:
  s: {quality: 0.6, execution_time: 10 ms, output_ratio: 0.05}
  m: {quality: 0.78, execution_time: 60 ms, output_ratio: 0.05}
  l: {quality: 0.9, execution_time: 300 ms, output_ratio: 0.05}
workload:
  arrivals: {poisson: 12/s}
  requests: {time_to_live: 2 s, work: {pareto: {shape: 1.3, scale: 0.3}}}
feedback: {criteria: [{weights: {quality: 1}}]}
