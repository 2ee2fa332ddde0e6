"""Raw object-detector tensors in, right boxes out."""

from detectpp import ops
from detectpp.decoder import Decoder
from detectpp.detections import Detections
from detectpp.errors import DetectppError, DeviceError, InputError

__version__ = "0.1.0"
__all__ = ["Decoder", "Detections", "DetectppError", "DeviceError", "InputError", "__version__", "ops"]
