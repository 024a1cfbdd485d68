"""Keeping requests queued while one of their kind waits, so that they cost others nothing."""
