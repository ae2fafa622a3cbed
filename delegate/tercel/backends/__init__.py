"""Backends: each takes the operators that its LayerSupport table accepts and turns them into steps."""
