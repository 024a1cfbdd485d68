import os

# At its first cookie, Scrapy would download this list. The tests stay on loopback.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""
