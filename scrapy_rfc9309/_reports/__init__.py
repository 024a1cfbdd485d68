"""Frozen events, and the listeners that make them visible. A listener decides nothing."""
