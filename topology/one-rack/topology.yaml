# Written by `nvl topology`. Change the inventory, not this file.
---
- topology: "racks"
  cluster_default: true
  block:
    block_sizes: [18]
    blocks:
      - block: "rack01"
        nodes: "r1n[01-18]"
# A partition of nodes in no rack takes Topology=flat.
- topology: flat
  cluster_default: false
  flat: true
