"""A pytest plugin for Scrapy's test suite. It sets the defaults, and keeps tests on loopback."""

import json
import os
import socket
from ipaddress import ip_address

from scrapy.settings import default_settings

for name, value in json.loads(os.environ["PEER_SETTINGS"]).items():
    setattr(default_settings, name, value)


def only_loopback(resolve):
    def guarded(host, *args, **kwargs):
        name = host.decode() if isinstance(host, bytes) else host
        try:
            local = ip_address(name).is_loopback or ip_address(name).is_unspecified
        except ValueError:
            local = name in (None, "", "localhost")
        if not local:
            raise socket.gaierror(socket.EAI_NONAME, "the tests stay on loopback")
        return resolve(host, *args, **kwargs)

    return guarded


socket.getaddrinfo = only_loopback(socket.getaddrinfo)
socket.gethostbyname = only_loopback(socket.gethostbyname)


class NotObeying:
    """An add-on that undoes ours turning ROBOTSTXT_OBEY on. A test's own value still wins."""

    def update_settings(self, settings):
        settings.set("ROBOTSTXT_OBEY", False, "addon")
