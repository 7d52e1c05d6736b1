# Large uploads over a low-bandwidth link
epochs: 80
network:
  links: [{ends: [u, edge], delay: 30 ms, bandwidth: 5 Mbit/s, reverse_bandwidth: 50 Mbit/s}]
  clients: [u]
  eeps: {u: {slots: 1, speed: 0.3}, edge: {slots: 8}}
  routing: [local, edge]
proxylets:
  s: {quality: 0.6, execution_time: 10 ms, output_ratio: 0.05}
  m: {quality: 0.78, execution_time: 60 ms, output_ratio: 0.05}
  l: {quality: 0.9, execution_time: 300 ms, output_ratio: 0.05}
workload:
  content: client
  arrivals: {poisson: 12/s}
  requests: {time_to_live: 1 s, size: {lognormal: {median: 60 kB, sigma: 1}}}
feedback: {criteria: [{weights: {quality: 1}}]}
