# A run is its `run` and `run_id`. A run on several hosts has one `instance` for each.
groups:
  - name: rl-exporter-memory
    rules:
      - alert: RLMemoryOverThreshold
        expr: rl_memory_used_bytes / rl_memory_limit_bytes >= rl_memory_threshold_ratio
        for: 20s
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} is at {{ $value | humanizePercentage }} of its memory limit."
          action: Check that it has a fresh checkpoint, then free memory or resume it with more.

      # One jump, as at start-up, tilts the trend for half an hour. So its peaks must still rise:
      # just now, or in each of the last two quarters of an hour.
      - alert: RLMemoryRunningOut
        expr: |
          predict_linear(rl_memory_used_bytes[30m], 3600) > rl_memory_limit_bytes
          and rl_memory_used_bytes / rl_memory_limit_bytes > 0.6
          and (
            max_over_time(rl_memory_used_bytes[5m])
              - max_over_time(rl_memory_used_bytes[5m] offset 5m)
              > (rl_memory_limit_bytes - rl_memory_used_bytes) / 36
            or max_over_time(rl_memory_used_bytes[15m])
              - max_over_time(rl_memory_used_bytes[15m] offset 15m)
              > (rl_memory_limit_bytes - rl_memory_used_bytes) / 12
            and max_over_time(rl_memory_used_bytes[15m] offset 15m)
              - max_over_time(rl_memory_used_bytes[15m] offset 30m)
              > (rl_memory_limit_bytes - rl_memory_used_bytes) / 12
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} is on course to run out of memory within an hour."
          action: Check that the full replay buffer fits, and look for tensors kept with their graph.

      - alert: RLSwapping
        expr: delta(rl_swap_used_bytes[10m]) > 256 * 2^20
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} has had {{ $value | humanize1024 }}B swapped out in 10 minutes."
          action: Use fewer workers or a smaller buffer, or move other jobs off the host.

  - name: rl-exporter-training
    rules:
      # A run may be there for its hardware metrics alone. One that has a target or checkpoints
      # means to train, and gets half an hour to begin.
      - alert: RLTrainingStalled
        expr: |
          (
            time() - max by (run, run_id) (rl_last_progress_timestamp_seconds) > 600
            or (
              time() - max by (run, run_id) (rl_run_start_timestamp_seconds) > 1800
              and on (run, run_id) (rl_target_steps or rl_checkpoint_failures_total)
              unless on (run, run_id) rl_last_progress_timestamp_seconds
              unless on (run, run_id) rl_checkpoint_last_timestamp_seconds
            )
          )
          and on (run, run_id) rl_run_state{state="running"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} has made no progress for {{ $value | humanizeDuration }}."
          action: See which phase is open, and dump the stacks with py-spy before you restart it.

      # Last seen running, not seen now, and not replaced by a later attempt. It doesn't use `up`,
      # which pushed series lack, and which comes back when another run takes the port.
      - alert: RLRunVanished
        expr: |
          last_over_time(rl_run_attempt[1h])
            == on (run, run_id) group_left ()
              max by (run, run_id) (last_over_time(rl_run_attempt[1h]))
          and ignoring (state) last_over_time(rl_run_state{state="running"}[1h]) == 1
          unless rl_run_attempt
        for: 45s
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} on {{ $labels.instance }} vanished without finishing."
          action: Look for an OOM kill or a preemption, then start it again with resume=True.

      - alert: RLRunFailed
        expr: |
          last_over_time(rl_run_attempt[1h])
            == on (run, run_id) group_left ()
              max by (run, run_id) (last_over_time(rl_run_attempt[1h]))
          and ignoring (state) last_over_time(rl_run_state{state="failed"}[1h]) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} ended with an exception."
          action: Pass its folder to `rl-exporter show` to read the error.

      # The second half catches a first event, whose series is born at 1 and so shows no increase.
      - alert: RLNonFiniteValue
        expr: |
          increase(rl_nonfinite_total[15m]) > 0
          or (last_over_time(rl_nonfinite_total[15m]) > 0 unless rl_nonfinite_total offset 15m)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} recorded a NaN or infinite {{ $labels.name }}."
          action: Stop it before good checkpoints are pruned, and restore one from before the NaN.

      - alert: RLThroughputCollapsed
        expr: |
          sum by (run, run_id) (rate(rl_steps_total[10m]))
            / sum by (run, run_id) (rate(rl_steps_total[1h] offset 10m)) < 0.3
          and on (run, run_id) rl_run_state{state="running"} == 1
          and on (run, run_id) time() - rl_run_start_timestamp_seconds > 1200
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} is down to {{ $value | humanizePercentage }} of its step rate."
          action: Compare the phase shares, workers, swap and GPU throttling with an hour ago.

  - name: rl-exporter-gpu
    rules:
      # The power cap is left out: every card at full load reports it.
      - alert: RLGpuTooHot
        expr: |
          rl_gpu_temperature_celsius >= 88
          or max without (reason) (
            avg_over_time(rl_gpu_throttled{reason=~".*_thermal|hardware_slowdown"}[5m])
          ) > 0.3
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.run }} is too hot, or is throttled."
          action: Check the fans and airflow, or lower the card's power limit.

      - alert: RLGpuMemoryNearlyFull
        expr: rl_gpu_memory_used_bytes / rl_gpu_memory_total_bytes > 0.95
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.run }} is {{ $value | humanizePercentage }} full."
          action: If torch's allocated memory is also near the total, shrink the batch or buffer.

      # Only where one of the run's cards holds a model: a CPU job may merely see a GPU.
      - alert: RLGpuIdle
        expr: |
          rate(rl_gpu_sampled_utilization_ratio_sum[15m])
            / rate(rl_gpu_sampled_utilization_ratio_count[15m]) < 0.01
          and on (run, run_id) rl_gpu_memory_used_bytes > 512 * 2^20
          and on (run, run_id) rl_run_state{state="running"} == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.run }} is idle."
          action: Check that the model is on that card, or leave it out of CUDA_VISIBLE_DEVICES.

  - name: rl-exporter-storage
    rules:
      - alert: RLCheckpointFailing
        expr: |
          increase(rl_checkpoint_failures_total[15m]) > 0
          or (
            last_over_time(rl_checkpoint_failures_total[15m]) > 0
            unless rl_checkpoint_failures_total offset 15m
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} could not save a checkpoint."
          action: Read the cause in log.txt, and check the disk's space and quota.

      - alert: RLCheckpointOverdue
        expr: |
          time() - max by (run, run_id) (
            rl_checkpoint_last_timestamp_seconds or rl_run_start_timestamp_seconds
          ) > 2 * max by (run, run_id) (rl_checkpoint_interval_seconds) + 600
          and on (run, run_id) rl_run_state{state="running"} == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} has saved no checkpoint for {{ $value | humanizeDuration }}."
          action: Check that the loop reaches save_if_due(), and that the disk isn't hung.

      - alert: RLDiskLow
        expr: |
          rl_disk_free_bytes < 2^30
          or rl_disk_free_bytes < 2 * rl_checkpoint_size_bytes
          or (
            rl_disk_free_bytes < 50 * 2^30
            and predict_linear(rl_disk_free_bytes[1h], 4 * 3600) < 0
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The disk of {{ $labels.run }} has {{ $value | humanize1024 }}B free."
          action: Remove old runs, or keep fewer checkpoints.

      - alert: RLExporterErrors
        expr: increase(rl_exporter_errors_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The exporter of {{ $labels.run }} keeps failing at: {{ $labels.source }}."
          action: Read the cause in log.txt or the job's stderr. Training itself is not affected.

      - alert: RLRecordsDropped
        expr: |
          increase(rl_exporter_dropped_total{reason=~"spool|writers"}[15m]) > 0
          or (
            last_over_time(rl_exporter_dropped_total{reason=~"spool|writers"}[15m]) > 0
            unless rl_exporter_dropped_total offset 15m
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} is dropping records ({{ $labels.reason }})."
          action: Check that the run folder's disk takes writes, or record from fewer threads.
