"""What every other package needs from the event loop and from Scrapy."""
