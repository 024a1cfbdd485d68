"""A Scrapy request's way through the downloader, and through the admission on that way."""
