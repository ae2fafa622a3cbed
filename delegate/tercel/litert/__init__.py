"""The way into LiteRT's CompiledModel, which takes no delegates but loads accelerators."""
