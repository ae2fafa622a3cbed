"""An external delegate that runs TensorFlow Lite models faster on the CPU."""

from typing import TYPE_CHECKING

from tercel.errors import TercelError
from tercel.library import library_path

if TYPE_CHECKING:
    from tercel.formats.network import Network
else:

    def __getattr__(name):
        # Imported on first use, so that loading the delegate does not pay for flatbuffers and the schema.
        if name == "Network":
            from tercel.formats.network import Network

            return Network
        raise AttributeError(f"module 'tercel' has no attribute {name!r}")


__version__ = "0.1.0"
__all__ = ["Network", "TercelError", "__version__", "library_path"]
