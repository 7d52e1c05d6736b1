# Traffic drifts from voice and the web to video. New request patterns appear, and then a type that
# suits video better than any before it.
seed: 1
epochs: 240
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
  speech-codec:  {bandwidth: 32 kbit/s,  execution_time: 20 ms,  code_size: 60 kB,  output_ratio: 0.1}
  audio-high:    {bandwidth: 128 kbit/s, execution_time: 60 ms,  code_size: 80 kB,  output_ratio: 0.4}
  text-compress: {bandwidth: 256 kbit/s, execution_time: {exponential: 30 ms}, code_size: 40 kB, output_ratio: 0.3}
  video-low:     {bandwidth: 800 kbit/s, execution_time: 350 ms, code_size: 400 kB, output_ratio: 0.3}
  video-high:    {bandwidth: 1.3 Mbit/s, execution_time: 650 ms, code_size: 400 kB, output_ratio: 0.6}
  tcp-bridge:    {bandwidth: 4 Mbit/s,   execution_time: 10 ms,  code_size: 30 kB}
workload:
  arrivals: {poisson: 4/s}
  patterns: 60
  zipf: 0.8
  classes:
    voice:
      share: 6
      bandwidth: {uniform: [28 kbit/s, 36 kbit/s]}
      time_to_live: {uniform: [1 s, 1.5 s]}
      size: {uniform: [2 kB, 6 kB]}
    web:
      share: 4
      bandwidth: {uniform: [230 kbit/s, 280 kbit/s]}
      time_to_live: {uniform: [3 s, 5 s]}
      size: {uniform: [15 kB, 40 kB]}
    video:
      share: 0
      bandwidth: {uniform: [1.2 Mbit/s, 1.4 Mbit/s]}
      time_to_live: {uniform: [6 s, 8 s]}
      size: {uniform: [150 kB, 300 kB]}
# The default edges come from the first mix, which has no video, so no band would cover it.
encoding:
  edges:
    bandwidth: [100 kbit/s, 500 kbit/s, 1 Mbit/s]
    time_to_live: [2 s, 4 s, 5.5 s]
    size: [10 kB, 50 kB, 100 kB]
feedback:
  criteria:
    - {from_epoch: 1, weights: {fit: 1}}
events:
  - {epoch: 61, mix: {voice: 4, web: 3, video: 3}}
  - {epoch: 121, mix: {voice: 1, web: 2, video: 7}}
  - {epoch: 121, new_patterns: 40}
  - {epoch: 181, introduce: video-high}
learner: snap-drift
