from ..components import PageDirectivesMiddleware

__all__ = ["PageDirectivesMiddleware"]
