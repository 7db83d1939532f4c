"""Which nodes leave service or return to it, within the limits on a storm."""
