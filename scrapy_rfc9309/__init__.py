from ._core.rules import Decision, Rules

__all__ = ["Decision", "Rules"]
