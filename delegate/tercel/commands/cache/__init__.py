"""`tercel cache`."""
