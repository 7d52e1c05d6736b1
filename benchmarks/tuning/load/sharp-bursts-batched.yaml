# The same as sharp-bursts, decided eight requests at a time.
epochs: 750
epoch_length: 8
decide_every: 8
network:
  links: [{ends: [users, edge], delay: 8 ms, bandwidth: 200 Mbit/s}]
  clients: [users]
  eeps: {edge: {slots: 3}}
proxylets:
  a: {quality: 0.6, execution_time: 25 ms, output_ratio: 0.02}
  b: {quality: 0.74, execution_time: 70 ms, output_ratio: 0.02}
  c: {quality: 0.81, execution_time: 190 ms, output_ratio: 0.02}
  d: {quality: 0.86, execution_time: 600 ms, output_ratio: 0.02}
  e: {quality: 0.88, execution_time: 1.7 s, output_ratio: 0.02}
workload:
  arrivals:
    bursty:
      - {rate: 1.5/s, mean_duration: 40 s}
      - {rate: 60/s, mean_duration: 0.7 s}
      - {rate: 0.2/s, mean_duration: 60 s}
      - {rate: 14/s, mean_duration: 6 s}
  requests: {size: 20 kB, time_to_live: 1.5 s}
feedback: {criteria: [{weights: {quality: 1}}]}
