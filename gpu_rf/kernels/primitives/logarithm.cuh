// The natural logarithm from basic operations, so that NumPy gives the same bits.
#pragma once
#include "primitives/common.cuh"

// `value` is positive, and not subnormal.
DEVICE double portable_log(double value) {
  const i64 bits = __double_as_longlong(value);
  i32 exponent = i32(bits >> 52) - 1022;
  double fraction = __longlong_as_double(bits - i64(exponent) * (i64(1) << 52));
  if (fraction < 0.75) {
    fraction *= 2;
    exponent -= 1;
  }
  const double ratio = (fraction - 1) / (fraction + 1);
  double series = 1.0 / 21;
#pragma unroll
  for (i32 odd = 19; odd > 0; odd -= 2) series = series * (ratio * ratio) + 1.0 / odd;
  return exponent * 0.6931471805599453 + 2 * ratio * series;
}
