"""Float32 functions without calls or branches, so that loops over them are vectorized."""

import numpy as np
from numba import njit

from inweave.kernels.cpu.vector import bits_of, from_bits

f32 = np.float32
FAST = {"reassoc", "contract", "nsz"}  # sums may be reordered; infinities and NaN still count
kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=FAST)
inlined = njit(error_model="numpy", fastmath=FAST, inline="always")
_exact = njit(cache=True, error_model="numpy", fastmath={"contract"}, forceinline=True)


@_exact
def exponential(u: np.float32) -> np.float32:
    """-log(1 - u) for 0 < u < 1, accurate near zero too."""
    rest = f32(1) - u
    n = np.int32(np.int32(bits_of(rest) - 0x3F3504F3) >> 23)  # leaves a mantissa between √½ and √2
    m = from_bits(np.int32(bits_of(rest) - (n << 23)))
    z = (u if n == 0 else f32(1) - m) / (f32(1) + m)
    w = z * z
    series = f32(2) + w * (f32(2 / 3) + w * (f32(2 / 5) + w * (f32(2 / 7) + w * f32(2 / 9))))
    return z * series - f32(n) * f32(0.69314718)
