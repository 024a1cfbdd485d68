"""The paths that release 0.1 put into projects' settings. Use `scrapy_rfc9309.components`."""
