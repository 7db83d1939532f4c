"""A replay of jobs and faults through the planners that nvl itself uses."""
