"""When a request may leave: pauses, rates and quotas by scope, and Crawl-delay by origin."""
