# Cold starts that cost energy
epochs: 60
network:
  links: [{ends: [u, edge], delay: 5 ms}]
  clients: [u]
  eeps: {edge: {slots: 4, keep_alive: 5 s, power: {idle: 5 W, busy: 45 W}}}
proxylets:
  jvm: {quality: 0.9, execution_time: 50 ms, start_up: 1 s}
  wasm: {quality: 0.8, execution_time: 150 ms, start_up: 10 ms}
workload:
  arrivals: {poisson: 0.1/s}
feedback: {energy_budget: 10 J, criteria: [{weights: {quality: 1, energy: 1}}]}
