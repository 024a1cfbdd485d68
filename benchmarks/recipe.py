"""The recipe for a limiter that answers 403, for a measured crawl to load."""

from typing import Any

from scrapy.utils.httpobj import urlparse_cached


class ForbiddenIsRefusal:
    host = "127.0.0.1"
    sign = b"Request forbidden by administrative rules"

    def process_response(self, request: Any, response: Any) -> Any:
        is_ours = urlparse_cached(request).hostname == self.host
        if is_ours and response.status == 403 and self.sign in response.body:
            return response.replace(status=429)
        return response
