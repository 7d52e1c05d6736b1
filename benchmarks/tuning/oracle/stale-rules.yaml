# Routing rules that read stale load reports
epochs: 80
network:
  links: [{ends: [u, a], delay: 3 ms}, {ends: [u, b], delay: 3 ms}, {ends: [u, c], delay: 3 ms}]
  clients: [u]
  eeps: {a: {slots: 1}, b: {slots: 2}, c: {slots: 1, speed: 0.5}}
  routing: [least-loaded, two-choices, round-robin]
  load_reports: 3 s
proxylets:
  s: {quality: 0.6, execution_time: 10 ms, output_ratio: 0.05}
  m: {quality: 0.78, execution_time: 60 ms, output_ratio: 0.05}
  l: {quality: 0.9, execution_time: 300 ms, output_ratio: 0.05}
workload:
  arrivals: {poisson: 25/s}
  requests: {time_to_live: 1 s}
feedback: {criteria: [{weights: {quality: 2, latency: 1}}]}
