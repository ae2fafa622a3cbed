"""An external delegate that runs TensorFlow Lite models faster on the CPU."""

from tercel.library import library_path

__version__ = "0.1.0"
__all__ = ["__version__", "library_path"]
