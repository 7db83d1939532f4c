# One GB200 NVL72: 18 nodes of 4 GPUs.
racks:
  - name: rack01
    nodes: r1n[01-18]
