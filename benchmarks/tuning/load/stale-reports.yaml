# Four heterogeneous servers, whose loads are reported about every 30 requests.
epochs: 120
decide_every: 1
network:
  links:
    - {ends: [front, a], delay: 2 ms}
    - {ends: [front, b], delay: 2 ms}
    - {ends: [front, c], delay: 2 ms}
    - {ends: [front, d], delay: 2 ms}
  clients: [front]
  eeps: {a: {speed: 0.4}, b: {speed: 0.7, slots: 2}, c: {speed: 1.2}, d: {speed: 3}}
  routing: learner
  load_reports: 3 s
proxylets:
  job: {execution_time: 500 ms}
workload:
  arrivals: {poisson: 10/s}
  requests: {work: {lognormal: {median: 0.75, sigma: 0.7}}, time_to_live: 10 s}
feedback: {criteria: [{weights: {latency: 1}}]}
