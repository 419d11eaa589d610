// Half precision for kernels on the simulated device, where the host's compiler has it.
#pragma once

#ifdef __FLT16_MANT_DIG__
using half = _Float16;
using __half = half;

inline half __short_as_half(short bits) { return __builtin_bit_cast(half, bits); }
inline half __habs(half x) { return fabsf(x); }
inline half hexp(half x) { return expf(x); }
inline half hlog(half x) { return logf(x); }
inline half hsin(half x) { return sinf(x); }
inline half hcos(half x) { return cosf(x); }
inline half hsqrt(half x) { return sqrtf(x); }
inline half hceil(half x) { return ceilf(x); }
inline half hfloor(half x) { return floorf(x); }
#endif
