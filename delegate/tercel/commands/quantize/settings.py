"""What can be chosen about a quantization. The flags import this, so it imports nothing slow."""

METHODS = ("minmax", "percentile", "mse")
DEFAULT_METHOD = "minmax"
DEFAULT_PERCENTILE = 99.99
IO_TYPES = ("float32", "int8", "uint8")
WEIGHT_TYPES = ("int8", "int4", "float16")
ACTIVATION_TYPES = ("int8", "int16")
