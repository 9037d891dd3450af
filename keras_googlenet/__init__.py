"""From labelled photos to a fast int8 GoogLeNet, for a phone and a server.

The names in `__init__.pyi` load on first use, so running a `.tflite` never loads TensorFlow.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
