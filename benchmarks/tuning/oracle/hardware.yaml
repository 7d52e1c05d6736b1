# A rule that routes to a CPU or a GPU
epochs: 80
decide_every: 1
network:
  links: [{ends: [u, cpu], delay: 2 ms, bandwidth: 100 Mbit/s}, {ends: [cpu, gpu], delay: 15 ms, bandwidth: 100 Mbit/s, energy: 100 nJ/bit}]
  clients: [u]
  eeps:
    cpu: {slots: 4, power: {idle: 5 W, busy: 45 W}}
    gpu: {slots: 1, hardware: gpu, power: {idle: 50 W, busy: 150 W}}
  routing: least-loaded
proxylets:
  s: {quality: 0.6, execution_time: 30 ms, output_ratio: 0.05, hardware: {gpu: {execution_time: 15 ms}}}
  m: {quality: 0.78, execution_time: 200 ms, output_ratio: 0.05, hardware: {gpu: {execution_time: 20 ms}}}
  l: {quality: 0.9, execution_time: 1500 ms, output_ratio: 0.05, hardware: {gpu: {execution_time: 50 ms}}}
workload:
  content: client
  arrivals: {poisson: 40/s}
  requests: {time_to_live: 600 ms, size: 50 kB}
feedback: {energy_budget: 30 J, criteria: [{weights: {quality: 3, energy: 1}}]}
