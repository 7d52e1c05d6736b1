# Four types, and a cache with a capacity of two
epochs: 80
network:
  links: [{ends: [u, edge], delay: 5 ms}, {ends: [edge, origin], delay: 40 ms, bandwidth: 20 Mbit/s}]
  clients: [u]
  eeps: {edge: {slots: 16, cache: 2}}
  proxylet_server: origin
proxylets:
  p1: {bandwidth: 100 kbit/s, execution_time: 80 ms, code_size: 2 MB}
  p2: {bandwidth: 200 kbit/s, execution_time: 80 ms, code_size: 2 MB}
  p3: {bandwidth: 400 kbit/s, execution_time: 80 ms, code_size: 2 MB}
  p4: {bandwidth: 800 kbit/s, execution_time: 80 ms, code_size: 2 MB}
workload:
  arrivals: {poisson: 0.5/s}
  requests: {time_to_live: 1.5 s}
  classes:
    a: {bandwidth: 100 kbit/s, share: 3}
    b: {bandwidth: 200 kbit/s, share: 2}
    c: {bandwidth: 400 kbit/s, share: 2}
    d: {bandwidth: 800 kbit/s, share: 1}
feedback: {criteria: [{weights: {fit: 1, latency: 1}}]}
