"""Freeing whole racks at the least cost: a pure planner, and an executor that can be killed at any point."""
