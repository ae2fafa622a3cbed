"""Adds the delegate where a script reaches TFLite by another way than `Interpreter`. The hook imports these late."""
