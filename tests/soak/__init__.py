"""Crawls of drawn sites by drawn projects, judged by the sites' logs and against stock Scrapy."""
