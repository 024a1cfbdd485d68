"""Keeping requests that must wait in the scheduler, where they cost other origins nothing."""
