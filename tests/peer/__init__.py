"""Scrapy's own tests, run with the add-on enabled: `make test-peer`."""
