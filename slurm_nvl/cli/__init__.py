"""The commands and their output; no logic."""
