"""What Scrapy builds. Each is thin, and has the name of Scrapy's module for its kind."""
