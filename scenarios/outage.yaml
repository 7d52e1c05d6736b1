# A town's fibre link fails, and replies use a low-bandwidth radio link until it is repaired.
# Compression increases latency on the fibre and reduces it on the radio link. The learner is not notified.
seed: 1
epochs: 240
epoch_length: 50
network:
  links:
    - {ends: [town, edge], delay: 2 ms, bandwidth: 1 Gbit/s}
    - {ends: [town, mast], delay: 4 ms, bandwidth: 4 Mbit/s}
    - {ends: [mast, edge], delay: 3 ms, bandwidth: 100 Mbit/s}
    - {ends: [edge, origin], delay: 10 ms, bandwidth: 1 Gbit/s}
  clients: [town]
  eeps:
    edge: {slots: 8, queue: 64, cache: 6}
  server: origin
  proxylet_server: origin
proxylets:
  minify:        {bandwidth: 40 Mbit/s, execution_time: 90 ms,  code_size: 40 kB,  output_ratio: 0.85}
  compress-max:  {bandwidth: 10 Mbit/s, execution_time: 600 ms, code_size: 90 kB,  output_ratio: 0.15}
  tcp-bridge:    {bandwidth: 50 Mbit/s, execution_time: 10 ms,  code_size: 30 kB}
  image-scale:   {bandwidth: 10 Mbit/s, execution_time: {uniform: [300 ms, 500 ms]}, code_size: 150 kB, output_ratio: 0.5}
  compress:      {bandwidth: 20 Mbit/s, execution_time: {uniform: [150 ms, 250 ms]}, code_size: 60 kB,  output_ratio: 0.25}
  encrypt:       {bandwidth: 30 Mbit/s, execution_time: 150 ms, code_size: 90 kB}
workload:
  arrivals: {poisson: 2/s}
  patterns: 100
  requests:
    time_to_live: {uniform: [1 s, 2 s]}
    size: {uniform: [100 kB, 250 kB]}
feedback:
  criteria:
    - {from_epoch: 1, weights: {latency: 1}}
events:
  - {epoch: 81, link_down: [town, edge]}
  - {epoch: 161, link_up: [town, edge]}
learner: snap-drift
