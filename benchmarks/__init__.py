"""Measurements beside stock Scrapy, Protego and scrapy-playwright. See docs/benchmarks.md."""
