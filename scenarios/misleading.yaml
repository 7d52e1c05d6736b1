# The mixed traffic, with false metafiles: the advertised bandwidths are the true ones, shuffled.
seed: 1
epochs: 200
epoch_length: 50
network:
  links:
    - {ends: [campus, edge], delay: 2 ms, bandwidth: 1 Gbit/s}
    - {ends: [edge, origin], delay: 20 ms, bandwidth: 155 Mbit/s}
  clients: [campus]
  eeps:
    edge: {slots: 8, queue: 64, cache: 6}
  server: origin
  proxylet_server: origin
proxylets:
  speech-codec:  {bandwidth: 32 kbit/s,   execution_time: 20 ms,  code_size: 60 kB,  output_ratio: 0.1, price: 1, advertised: {bandwidth: 256 kbit/s}}
  audio-low:     {bandwidth: 64 kbit/s,   execution_time: 40 ms,  code_size: 80 kB,  output_ratio: 0.2, price: 1, advertised: {bandwidth: 1.3 Mbit/s}}
  audio-high:    {bandwidth: 128 kbit/s,  execution_time: 60 ms,  code_size: 80 kB,  output_ratio: 0.4, price: 2, advertised: {bandwidth: 64 kbit/s}}
  text-compress: {bandwidth: 256 kbit/s,  execution_time: {exponential: 30 ms}, code_size: 40 kB, output_ratio: 0.3, price: 1, advertised: {bandwidth: 800 kbit/s}}
  image-scale:   {bandwidth: 450 kbit/s,  execution_time: {uniform: [80 ms, 160 ms]}, code_size: 150 kB, output_ratio: 0.5, price: 3, advertised: {bandwidth: 2 Mbit/s}}
  video-low:     {bandwidth: 800 kbit/s,  execution_time: 350 ms, code_size: 400 kB, output_ratio: 0.3, price: 5, advertised: {bandwidth: 32 kbit/s}}
  video-high:    {bandwidth: 1.3 Mbit/s,  execution_time: 650 ms, code_size: 400 kB, output_ratio: 0.6, price: 8, advertised: {bandwidth: 450 kbit/s}}
  tcp-bridge:    {bandwidth: 2 Mbit/s,    execution_time: 10 ms,  code_size: 30 kB,  price: 4, advertised: {bandwidth: 128 kbit/s}}
workload:
  arrivals: {poisson: 4/s}
  patterns: 100
  classes:
    voice:
      share: 3
      bandwidth: {uniform: [28 kbit/s, 36 kbit/s]}
      time_to_live: {uniform: [1 s, 1.5 s]}
      size: {uniform: [2 kB, 6 kB]}
      loss: {uniform: [3%, 5%]}
      guarantee: {uniform: [0.7, 0.8]}
    web:
      share: 3
      bandwidth: {uniform: [230 kbit/s, 280 kbit/s]}
      time_to_live: {uniform: [3 s, 5 s]}
      size: {uniform: [15 kB, 40 kB]}
      loss: {uniform: [0.5%, 1%]}
      guarantee: {uniform: [0.85, 0.9]}
    video:
      share: 2
      bandwidth: {uniform: [720 kbit/s, 880 kbit/s]}
      time_to_live: {uniform: [6 s, 8 s]}
      size: {uniform: [150 kB, 300 kB]}
      loss: {uniform: [1.5%, 2.5%]}
      guarantee: {uniform: [0.5, 0.6]}
    bulk:
      share: 2
      bandwidth: {uniform: [1.8 Mbit/s, 2.2 Mbit/s]}
      time_to_live: {uniform: [15 s, 30 s]}
      size: {uniform: [400 kB, 600 kB]}
      loss: {uniform: [0%, 0.2%]}
      guarantee: {uniform: [0.95, 1]}
feedback:
  labels_per_epoch: 5
  criteria:
    - {from_epoch: 1, weights: {fit: 1}}
learner: snap-drift
