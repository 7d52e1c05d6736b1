# Half an hour of a news site's access log, from readers in three towns. Pages are best sent
# uncompressed, and large files compressed. The log is synthetic: replace it with a real one.
seed: 1
epoch_length: 50
network:
  links:
    - {ends: [north, edge], delay: 4 ms, bandwidth: 20 Mbit/s}
    - {ends: [south, edge], delay: 8 ms, bandwidth: 20 Mbit/s}
    - {ends: [island, south], delay: 25 ms, bandwidth: 5 Mbit/s}
    - {ends: [edge, origin], delay: 10 ms, bandwidth: 1 Gbit/s}
  clients: [north, south, island]
  eeps:
    edge: {slots: 4, queue: 32, cache: 4}
  server: origin
  proxylet_server: origin
proxylets:
  compress:      {bandwidth: 1 Mbit/s, execution_time: {uniform: [150 ms, 250 ms]}, code_size: 60 kB, output_ratio: 0.25}
  tcp-bridge:    {bandwidth: 1 Mbit/s, execution_time: 5 ms, code_size: 30 kB}
  compress-max:  {bandwidth: 1 Mbit/s, execution_time: {uniform: [400 ms, 600 ms]}, code_size: 90 kB, output_ratio: 0.15}
  compress-fast: {bandwidth: 1 Mbit/s, execution_time: {uniform: [40 ms, 80 ms]}, code_size: 40 kB, output_ratio: 0.6}
workload:
  # Timestamps have a resolution of 1 s, so requests are spread within each second.
  trace: {file: data/access.log.gz, format: access-log, spread_ties: 1 s}
  requests:
    time_to_live: 1.5 s
feedback:
  criteria:
    - {from_epoch: 1, weights: {latency: 1}}
learner: snap-drift
