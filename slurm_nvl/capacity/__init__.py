"""How many nodes are usable, and what spares buy: a model, a simulator and a report."""
