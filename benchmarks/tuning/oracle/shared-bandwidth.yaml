# A reward of bandwidth, on a busy link
epochs: 80
network:
  links: [{ends: [u, edge], delay: 3 ms, bandwidth: 8 Mbit/s}]
  clients: [u]
  eeps: {edge: {slots: 32}}
proxylets:
  raw: {bandwidth: 8 Mbit/s, execution_time: 5 ms}
  zip: {bandwidth: 6 Mbit/s, execution_time: 50 ms, output_ratio: 0.5}
  xz: {bandwidth: 4 Mbit/s, execution_time: 100 ms, output_ratio: 0.1}
workload:
  arrivals: {poisson: 8/s}
  requests: {size: 100 kB}
feedback: {criteria: [{weights: {bandwidth: 1}}]}
