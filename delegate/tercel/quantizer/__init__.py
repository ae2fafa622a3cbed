"""Turns a float model into an int8 one."""

from tercel.quantizer.calibration import METHODS
from tercel.quantizer.core import DEFAULT_METHOD, IO_TYPES, FloatLayer, Layer, Quantizer

__all__ = ["DEFAULT_METHOD", "IO_TYPES", "METHODS", "FloatLayer", "Layer", "Quantizer"]
