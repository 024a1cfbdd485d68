import os

from scrapy.downloadermiddlewares import cookies

# At its first cookie, Scrapy would download this list. The tests stay on loopback.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""
# pytest's plugins have imported the middleware before that variable was set.
cookies._split_domain.suffix_list_urls = ()
