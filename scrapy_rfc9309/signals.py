"""Signals to connect to with `crawler.signals.connect`."""

__all__ = ["origin_paused", "origin_resumed"]

#: An origin began a pause. Arguments: `origin`, `seconds`, `cause` and `spider`.
origin_paused = object()

#: An origin's pause has run out. Arguments: `origin` and `spider`.
origin_resumed = object()
