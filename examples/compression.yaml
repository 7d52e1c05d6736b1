# Which compressor should serve each request? A smaller reply is better, but a late one has reward 0.
# `alansim profile` adds the execution times. See docs/guides/live.md.
duration: 20 s
epoch_length: 20
decide_every: 1
network:
  clients: [server]
  eeps:
    server: {slots: 1}
proxylets:
  zlib: {quality: 0.6}
  bz2:  {quality: 0.9}
  lzma: {quality: 0.8}
workload:
  content: client
  arrivals: {poisson: 100/s}
  requests:
    size: {uniform: [20 kB, 100 kB]}
    time_to_live: 100 ms
feedback:
  criteria:
    - {from_epoch: 1, weights: {quality: 2, latency: 1}}
learner: thompson
