BOT_NAME = "sample"
SPIDER_MODULES = ["sample.spiders"]
USER_AGENT = "SampleBot/1.0 (+https://example.com/bot)"

ADDONS = {"scrapy_rfc9309.Addon": 100}

RFC9309_AUDIT_LOG = "out/%(name)s.jsonl"
LOG_LEVEL = "INFO"
TELNETCONSOLE_ENABLED = False
