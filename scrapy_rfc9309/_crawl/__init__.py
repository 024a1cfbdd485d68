"""The gate and the throttle, joined to a running Scrapy crawl."""
