# Every released key, each with a value other than its default.
submit:
  slice_size: 8
  spares: 1
  recovery: hot
  max_recoveries: 5
  anchor_partition: cpu
  stretch_time: false
run:
  state_dir: /scratch/{user}/nvl
  patience_seconds: 9
  poll_seconds: 3
  start_seconds: 240
  move_wait_seconds: 60
  requeue_delay_seconds: 20
  shun_seconds: 600
  verdict_file: /run/gpu/verdict.json
  notify_command: [logger, -t, run]
topology:
  inventory: [racks.csv, leaves.csv]
  rack_size: 9
  max_lost_percent: 2.5
  reconfigure_seconds: 90
health:
  mode: observe
  nodes: r[1-4]n[01-18]
  rules: {xid-79: replace}
  commands:
    dcgm:
      run: [dcgmi, health, -c]
      fault_pattern: Failure
      fault_codes: [2, 3]
      timeout_seconds: 20
      every_seconds: 600
      after_jobs: true
  gpus: 4
  nvlinks: 18
  infiniband: {mlx5_0: 400}
  imex: true
  boot_grace_seconds: 300
  patience_seconds: 60
  drain_unknown_seconds: 900
  rack_wait_seconds: 2
  return_seconds: 30
  max_returns: 1
  returns_days: 14
  max_drains_per_rack: 3
  max_drains_per_cluster: 16
  max_rack_faults: 1
  storm_hours: 12
  notify_command: [logger, -t, health]
  poll_seconds: 15
  tool_timeout_seconds: 5
  slurm_timeout_seconds: 2
  warden_seconds: 4
  confirm_seconds: 5
  source: nvidia-smi
  path: [/opt/nvidia/bin]
  kernel_log: /var/log/kern.log
  ib_sysfs: /host/sys/class/infiniband
  log_file: /var/log/nvl.log
  history_dir: /var/lib/gpu
  verdict_file: /run/gpu/verdict.json
defrag:
  soon_seconds: 300
  min_run_seconds: 1200
  max_moves: 2
  budget_gpu_hours: 500
  max_cost_ratio: 0.25
  max_hold_seconds: 43200
  queue_depth: 20
  solver_seconds: 4
  further_seconds: 1
  state_dir: /var/lib/defrag
  observe_only: true
  notify_command: [logger, -t, defrag]
  preemptible_qos: [low]
  preemptible_partitions: [scavenge]
  cancel_interactive: true
  restart_seconds: 180
  default_signal: B:USR1@60
  max_grace_seconds: 120
  start_seconds: 300
  retry_seconds: 1800
  starved_seconds: 900
  starved_overtakes: 5
  interval_seconds: 30
  poll_seconds: 2
capacity:
  gpus_per_node: 2
  price_per_gpu_hour: 3.5
  checkpoint_seconds: 900
  restart_seconds: 300
  swap_seconds: 8
  move_seconds: 20
  stock_notice_seconds: 300
  stock_requeue_seconds: 60
  split_slowdown: 1.5
slurm:
  backend: pyslurm
