# Six NVL36 racks of 9 nodes. A pod of three is padded to four blocks, from Slurm 25.05.
racks:
  - {name: rack01, nodes: "r1n[01-09]", group: pod-a}
  - {name: rack02, nodes: "r2n[01-09]", group: pod-a}
  - {name: rack03, nodes: "r3n[01-09]", group: pod-a}
  - {name: rack04, nodes: "r4n[01-09]", group: pod-b}
  - {name: rack05, nodes: "r5n[01-09]", group: pod-b}
  - {name: rack06, nodes: "r6n[01-09]", group: pod-b}
