# A temporary surge to six times the load. High compression has the lowest latency on an idle EEP,
# but its execution time overloads the EEP during the surge. The learner is not notified.
seed: 1
epochs: 240
epoch_length: 50
network:
  links:
    - {ends: [city, edge], delay: 5 ms, bandwidth: 1 Gbit/s}
    - {ends: [edge, origin], delay: 10 ms, bandwidth: 1 Gbit/s}
  clients: [city]
  eeps:
    edge: {slots: 4, queue: 32, cache: 4}
  server: origin
  proxylet_server: origin
proxylets:
  compress:      {bandwidth: 2 Mbit/s, execution_time: {uniform: [200 ms, 300 ms]}, code_size: 60 kB, output_ratio: 0.35}
  tcp-bridge:    {bandwidth: 2 Mbit/s, execution_time: 10 ms, code_size: 30 kB}
  compress-max:  {bandwidth: 2 Mbit/s, execution_time: {uniform: [300 ms, 400 ms]}, code_size: 90 kB, output_ratio: 0.1}
  encrypt:       {bandwidth: 2 Mbit/s, execution_time: 150 ms, code_size: 90 kB}
  compress-fast: {bandwidth: 2 Mbit/s, execution_time: {uniform: [40 ms, 80 ms]}, code_size: 40 kB, output_ratio: 0.6}
workload:
  arrivals: {poisson: 4/s}
  patterns: 100
  zipf: 0.8
  requests:
    time_to_live: {uniform: [1.5 s, 2.5 s]}
    size: {uniform: [200 kB, 400 kB]}
feedback:
  criteria:
    - {from_epoch: 1, weights: {latency: 1}}
events:
  - {epoch: 81, surge: 6}
  - {epoch: 161, surge: 1}
learner: snap-drift
