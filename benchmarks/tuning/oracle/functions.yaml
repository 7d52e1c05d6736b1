# Five functions at the edge or in the cloud, in bursts
epochs: 80
network:
  links: [{ends: [u, edge], delay: 3 ms}, {ends: [edge, cloud], delay: 70 ms}]
  clients: [u]
  eeps: {edge: {slots: 3, keep_alive: 30 s, cache: 2}, cloud: {slots: 100, keep_alive: 10 s}}
  routing: learner
  proxylet_server: cloud
proxylets:
  a1: {quality: 0.9, execution_time: {exponential: 150 ms}, start_up: 800 ms}
  a2: {quality: 0.7, execution_time: 40 ms, start_up: 200 ms}
  b1: {quality: 0.95, execution_time: 200 ms, start_up: 1500 ms}
  b2: {quality: 0.8, execution_time: 90 ms, start_up: 300 ms}
  c1: {quality: 0.85, execution_time: 30 ms, start_up: 400 ms}
workload:
  arrivals: {bursty: [{rate: 1/s, mean_duration: 60 s}, {rate: 12/s, mean_duration: 10 s}]}
  classes:
    a: {proxylets: [a1, a2], time_to_live: 800 ms, share: 3}
    b: {proxylets: [b1, b2], time_to_live: 2 s, share: 2}
    c: {proxylets: [c1], time_to_live: 500 ms}
feedback: {criteria: [{weights: {quality: 2, latency: 1}}]}
