# Four types with start-up times, on four busy slots, decided once per epoch
epochs: 80
decide_every: 50
network:
  links: [{ends: [u, edge], delay: 5 ms}]
  clients: [u]
  eeps: {edge: {slots: 4, keep_alive: 20 s}}
proxylets:
  p1: {bandwidth: 100 kbit/s, execution_time: 80 ms, start_up: 600 ms}
  p2: {bandwidth: 200 kbit/s, execution_time: 80 ms, start_up: 600 ms}
  p3: {bandwidth: 400 kbit/s, execution_time: 80 ms, start_up: 600 ms}
  p4: {bandwidth: 800 kbit/s, execution_time: 80 ms, start_up: 600 ms}
workload:
  arrivals: {poisson: 12/s}
  requests: {time_to_live: 1 s}
  classes:
    a: {bandwidth: 100 kbit/s, share: 3}
    b: {bandwidth: 200 kbit/s, share: 2}
    c: {bandwidth: 400 kbit/s, share: 2}
    d: {bandwidth: 800 kbit/s, share: 1}
feedback: {criteria: [{weights: {fit: 1, latency: 2}}]}
