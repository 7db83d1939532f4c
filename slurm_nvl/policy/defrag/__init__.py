"""Which racks to free for a blocked job, at the least cost, and in which steps."""
