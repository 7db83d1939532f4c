version: 1
racks:
  "r1": "r1n[01-06]"
  "r2": "r2n[01-06]"
  "r3": "r3n[01-06]"
  "r4": "r4n[01-06]"
unavailable: "r1n04"
reserved: ""
spent_gpu_hours: 0.231
running:
  - {id: 10000, nodes: "r3n[04-06]", gpus: 12, preemptible: true, seconds_since_checkpoint: 3, restart_seconds: 60, seconds_running: 3, seconds_left: 7197, priority: 1, tier: 1, moves: 1, slices: [3], user: "ada"}
  - {id: 10002, nodes: "r3n[01-03]", gpus: 12, seconds_since_checkpoint: 11, restart_seconds: 60, seconds_running: 11, seconds_left: 7189, priority: 1, tier: 1, user: "ada"}
  - {id: 10004, nodes: "r2n[01-03]", gpus: 12, seconds_since_checkpoint: 10, restart_seconds: 60, seconds_running: 10, seconds_left: 7190, priority: 1, tier: 1, user: "ada"}
  - {id: 10006, nodes: "r1n[01-03]", gpus: 12, seconds_since_checkpoint: 8, restart_seconds: 60, seconds_running: 8, seconds_left: 7192, priority: 1, tier: 1, user: "ada"}
  - {id: 10009, nodes: "r4n[01-03]", gpus: 12, preemptible: true, seconds_since_checkpoint: 2, restart_seconds: 60, seconds_running: 2, seconds_left: 7198, priority: 1, tier: 1, slices: [3], user: "ada"}
pending:
  - {id: 10010, slices: [4], spares: 2, min_spares: 1, priority: 1, tier: 1, time_limit_seconds: 7200, user: "bob"}
  - {id: 10011, slices: [3], tier: 1, waits_for: "is held by its owner", user: "ada"}
