"""What runs inside a job: the supervisor, the node agents and the shims."""
