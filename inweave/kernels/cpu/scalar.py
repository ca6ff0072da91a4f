"""Float32 functions without calls or branches, so that loops over them are vectorized."""

import numpy as np
from numba import njit

from inweave.kernels.cpu.vector import bits_of, from_bits, larger

f32 = np.float32
FAST = {"reassoc", "contract", "nsz"}  # sums may be reordered; infinities and NaN still count
kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=FAST)
inlined = njit(error_model="numpy", fastmath=FAST, inline="always")
_exact = njit(cache=True, error_model="numpy", fastmath={"contract"}, forceinline=True)


@_exact
def exp(x: np.float32) -> np.float32:
    """For x <= 80, within two units in the last place; zero below -80."""
    y = larger(x, f32(-80))
    n = np.rint(y * f32(1.44269504))
    r = y - n * f32(0.693359375) + n * f32(2.12194440e-4)
    series = f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * series))))
    return series * from_bits(np.int32((np.int32(n) + 127) << 23)) if x > f32(-80) else f32(0)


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
