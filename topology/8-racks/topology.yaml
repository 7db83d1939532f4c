# Written by `nvl topology`. Change the inventory, not this file.
---
- topology: "racks"
  cluster_default: true
  block:
    block_sizes: [18, 72]
    blocks:
      # group pod-a
      - block: "rack01"
        nodes: "r1n[01-18]"
      - block: "rack02"
        nodes: "r2n[01-18]"
      - block: "rack03"
        nodes: "r3n[01-18]"
      - block: "rack04"
        nodes: "r4n[01-18]"
      # group pod-b
      - block: "rack05"
        nodes: "r5n[01-18]"
      - block: "rack06"
        nodes: "r6n[01-18]"
      - block: "rack07"
        nodes: "r7n[01-18]"
      - block: "rack08"
        nodes: "r8n[01-18]"
# A partition of nodes in no rack takes Topology=flat.
- topology: flat
  cluster_default: false
  flat: true
