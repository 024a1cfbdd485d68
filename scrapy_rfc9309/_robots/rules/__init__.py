"""Reading robots.txt. Nothing here does I/O."""
