"""Every decision, as pure functions that take the time as an argument."""
