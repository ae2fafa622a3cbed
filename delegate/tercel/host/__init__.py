"""The Python half of the plugin: it reads TFLite's subgraphs, claims nodes and compiles partitions."""
