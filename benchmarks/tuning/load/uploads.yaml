# Sensors send their data to be handled on the device, at a gateway, or remotely over a low-bandwidth link.
epochs: 150
decide_every: 1
network:
  links:
    - {ends: [s1, gateway], delay: 3 ms, bandwidth: 30 Mbit/s}
    - {ends: [s2, gateway], delay: 3 ms, bandwidth: 15 Mbit/s}
    - {ends: [s3, gateway], delay: 3 ms, bandwidth: 6 Mbit/s}
    - {ends: [gateway, far], delay: 40 ms, bandwidth: 8 Mbit/s}
  clients: [s1, s2, s3]
  eeps:
    s1: {speed: 0.15}
    s2: {speed: 0.15}
    s3: {speed: 0.15}
    gateway: {slots: 2, speed: 0.6}
    far: {slots: 32, speed: 2.5}
  routing: [local, gateway, far]
proxylets:
  light: {quality: 0.7, execution_time: 20 ms, output_ratio: 0}
  medium: {quality: 0.8, execution_time: 70 ms, output_ratio: 0}
  heavy: {quality: 0.87, execution_time: 220 ms, output_ratio: 0}
workload:
  content: client
  arrivals:
    bursty:
      - {rate: 12/s, mean_duration: 40 s}
      - {rate: 40/s, mean_duration: 12 s}
  requests:
    size: {lognormal: {median: 40 kB, sigma: 0.7}}
    time_to_live: {choice: [300 ms, 800 ms, 2 s]}
feedback: {criteria: [{weights: {quality: 2, latency: 1}}]}
