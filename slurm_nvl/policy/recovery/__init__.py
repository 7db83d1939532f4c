"""What a run does about faults: swap, move, requeue or end."""
