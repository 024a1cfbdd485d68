"""The recipe for a limiter that answers 403, for a measured crawl to load."""

from typing import Any


class ForbiddenIsRefusal:
    def process_response(self, request: Any, response: Any) -> Any:
        return response.replace(status=429) if response.status == 403 else response
