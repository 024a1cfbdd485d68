from ..components import ReadyQueue

__all__ = ["ReadyQueue"]
