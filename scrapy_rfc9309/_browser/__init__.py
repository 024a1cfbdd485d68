def gate_browsers(crawl):
    pass
