"""What `scrapy_rfc9309.testing` is made of. Nothing here needs pytest."""
