"""Several workers as one crawler: scrapy-redis shares the queue, RFC9309_STORE the manners."""

import os

from .settings import *  # noqa: F403

REDIS_URL = RFC9309_STORE = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379/0")
SCHEDULER = "scrapy_redis.scheduler.Scheduler"
DUPEFILTER_CLASS = "scrapy_redis.dupefilter.RFPDupeFilter"
SCHEDULER_PERSIST = True
RFC9309_AUDIT_LOG = "out/fleet.jsonl"
