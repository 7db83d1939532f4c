"""Probes, rules and verdicts on a node's health, and the hooks that act on them."""
