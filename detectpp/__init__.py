"""Raw object-detector tensors in, right boxes out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detectpp.errors import DetectppError, DeviceError, InputError

if TYPE_CHECKING:
    from detectpp import ops
    from detectpp.decoder import Decoder
    from detectpp.detections import Detections

__version__ = "0.3.0"
__all__ = ["Decoder", "Detections", "DetectppError", "DeviceError", "InputError", "__version__", "ops"]


def __getattr__(name: str) -> Any:
    """Import these on first use, so that the command can set the process up before NumPy loads."""
    if name == "ops":
        return import_module("detectpp.ops")
    if name in ("Decoder", "Detections"):
        return getattr(import_module(f"detectpp.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
