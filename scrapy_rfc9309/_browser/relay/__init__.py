"""A SOCKS proxy on loopback, which gates the requests that the browser's own protocol cannot hold.

For Chromium those are WebSocket handshakes. For Firefox and WebKit every request passes here.
SOCKS is the one kind of proxy that every engine uses for every scheme.
"""
