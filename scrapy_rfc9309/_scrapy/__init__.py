"""Joining Scrapy: its components, its private parts and its plugins."""
