"""Reading a node's GPUs, links and kernel log, without changing anything."""
