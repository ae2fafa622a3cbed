"""Named rewrites of the graph. Each backend chooses those that it runs."""
