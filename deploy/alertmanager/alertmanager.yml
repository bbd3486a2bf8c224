route:
  receiver: default
  group_by: [alertname, run, run_id]
  group_wait: 10s
  repeat_interval: 4h

inhibit_rules:
  - source_matchers: ['alertname=~"RLTrainingStalled|RLRunVanished"']
    target_matchers: ['alertname=~"RLThroughputCollapsed|RLGpuIdle|RLCheckpointOverdue"']
    equal: [run, run_id]
  - source_matchers: ['alertname="RLMemoryOverThreshold"']
    target_matchers: ['alertname="RLMemoryRunningOut"']
    equal: [run, run_id, instance]

# `rl-exporter stack DIR --webhook URL` or `--slack URL` completes this receiver.
receivers:
  - name: default
