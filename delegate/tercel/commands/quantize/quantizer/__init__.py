"""Turns a float model into a quantized one."""

from tercel.commands.quantize.quantizer.float_graph import FloatLayer, Layer
from tercel.commands.quantize.quantizer.quantizer import Quantizer
from tercel.commands.quantize.quantizer.weights_only import WeightQuantizer

AnyQuantizer = Quantizer | WeightQuantizer

__all__ = ["AnyQuantizer", "FloatLayer", "Layer", "Quantizer", "WeightQuantizer"]
