"""Type aliases for the NumPy arrays that the packages exchange."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Bits = NDArray[np.uint8]
Flags = NDArray[np.bool_]
