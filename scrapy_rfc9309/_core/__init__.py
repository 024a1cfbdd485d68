"""The protocol itself. Nothing here does I/O, imports Scrapy or reads a clock."""
