"""The few helpers that every package uses."""
