"""Reading robots.txt, overrides and usage preferences. Nothing here does I/O or reads a clock."""
