from ..components import RefusalMiddleware

__all__ = ["RefusalMiddleware"]
