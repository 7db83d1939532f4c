"""Racks, slices, runs and host lists: frozen values, no I/O."""
