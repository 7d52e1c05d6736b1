version: 1
seed: 1
epochs: 3
epoch_length: 20
network:
  links:
  - ends: [phone, edge]
    delay: 2 ms
    bandwidth: 20 Mbit/s
    energy: 20 nJ/bit
  - ends: [edge, cloud]
    delay: 30 ms
    bandwidth: 100 Mbit/s
  clients: [phone]
  eeps:
    edge:
      slots: 1
      queue: 8
      power: {idle: 5 W, busy: 20 W}
    cloud:
      slots: 8
      hardware: gpu
      price: 1
      power: {idle: 50 W, busy: 200 W}
  routing: [edge, cloud]
proxylets:
  small: {quality: 0.3, execution_time: 10 ms, output_ratio: 0.01}
  large:
    quality: 0.9
    execution_time: {exponential: 300 ms}
    output_ratio: 0.01
    hardware:
      gpu: {execution_time: 40 ms}
workload:
  content: client
  arrivals: {poisson: 20/s}
  requests:
    size:
      uniform: [5 kB, 15 kB]
    time_to_live: 500 ms
feedback:
  criteria:
  - weights: {quality: 3, latency: 1}
learner: thompson
