"""Who the crawler is, what sites allow it, and fetching the files that say so."""
