# A rule that overflows to an expensive cloud
epochs: 80
decide_every: 1
network:
  links: [{ends: [u, edge], delay: 3 ms}, {ends: [edge, cloud], delay: 20 ms}]
  clients: [u]
  eeps: {edge: {slots: 2}, cloud: {slots: 8, speed: 2, price: 6, power: {idle: 0 W, busy: 800 W}}}
  routing: [least-loaded, edge]
proxylets:
  s: {quality: 0.6, execution_time: 10 ms, price: 1}
  m: {quality: 0.78, execution_time: 60 ms, price: 1}
  l: {quality: 0.9, execution_time: 300 ms, price: 1}
workload:
  arrivals: {poisson: 25/s}
  requests: {time_to_live: 1 s}
feedback: {energy_budget: 20 J, criteria: [{weights: {quality: 2, price: 1, energy: 1}}]}
