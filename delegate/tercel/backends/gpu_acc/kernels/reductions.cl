// Sums and softmax.
#if INT8
typedef long Sum;
typedef long8 Sums;
#define to_sums convert_long8
#else
typedef float Sum;
typedef float8 Sums;
#define to_sums convert_float8
#endif

#define PLUS(a, b) ((a) + (b))

// Cuts each row of `length` values into pieces of `width`, and adds them up. The last may be short.
// It reads `in` or else `in_sums`, and writes `out_sums`, or else scales the sums and writes `out`.
kernel void sum(global const Item* restrict in, global const Sum* restrict in_sums, global Item* restrict out,
                global Sum* restrict out_sums, int rows, int length, int width, int in_zero_point,
                float factor, float zero_point) {
  const int2 place = row_and_channel(width);
  const int row = place.x, column = place.y;
  if (row >= rows) return;
  Sums sums = 0;
  for (int i = column; i < length; i += width) {
    const int at = row * length + i;
    const Sums values = in ? to_sums(load(in + at) - (Value)in_zero_point) : vload8(0, in_sums + at);
    sums += to_sums(LANE_NUMBERS) < (Sums)((Sum)(length - i)) ? values : (Sums)(0);
  }
  if (out_sums) {
    STORE_UP_TO(sums, out_sums + row * width + column, width - column)
  } else {
#if INT8
    store(requantize(convert_float8(sums) * factor, zero_point, -128, 127), out + row * width + column,
          width - column);
#else
    store(sums * factor, out + row * width + column, width - column);
#endif
  }
}

#define FOR_EACH_BLOCK for (int column = 0; column < columns; column += LANES)
#define OR_ELSE(values, beyond_the_row) \
  (LANE_NUMBERS < columns - column ? (values) : (Values)(beyond_the_row))

#if INT8
// 256 / sum, rounded to a double and then to a float, as on the CPU. A device may have no doubles, and its
// float division may be inexact, so this is long division.
static inline float steps_per_unit(ulong sum) {
  const int shift = (int)clz(sum) - 1;
  const ulong divisor = sum << shift;
  ulong rest = 1UL << 62, quotient = 0;
  for (int bit = 0; bit < 54; ++bit) {
    rest <<= 1, quotient <<= 1;
    if (rest >= divisor) rest -= divisor, ++quotient;
  }
  return ldexp(convert_float_rte((quotient + 1) >> 1), shift + 8 - 62 - 53);
}

static inline int8 powers_of(global const int* powers, int8 distances) {
  const int8 at = distances & 255;
  return (int8)(powers[at.s0], powers[at.s1], powers[at.s2], powers[at.s3], powers[at.s4], powers[at.s5],
                powers[at.s6], powers[at.s7]);
}

// A work item makes a row. `powers` has the exponential for each distance below the peak.
kernel void softmax(global const char* restrict in, global char* restrict out, int rows, int columns,
                    global const int* restrict powers) {
  const int row = get_global_id(0);
  if (row >= rows) return;
  in += row * columns, out += row * columns;
  int8 peaks = -128;
  FOR_EACH_BLOCK peaks = max(peaks, OR_ELSE(load(in + column), -128));
  const int peak = ACROSS_LANES(max, peaks);
  long8 sums = 0;
  FOR_EACH_BLOCK sums += convert_long8(OR_ELSE(powers_of(powers, peak - load(in + column)), 0));
  const float factor = steps_per_unit(ACROSS_LANES(PLUS, sums));
  FOR_EACH_BLOCK {
    const float8 steps = convert_float8(powers_of(powers, peak - load(in + column))) * factor;
    store(requantize(steps, -128, -128, 127), out + column, columns - column);
  }
}
#else
// A work item makes a row. The peak is the value that makes every exponent non-positive.
kernel void softmax(global const float* restrict in, global float* restrict out, int rows, int columns,
                    float beta) {
  const int row = get_global_id(0);
  if (row >= rows) return;
  in += row * columns, out += row * columns;
  const float direction = beta < 0 ? -1.0f : 1.0f;
  float8 peaks = -FLT_MAX, sums = 0.0f;
  FOR_EACH_BLOCK peaks = fmax(peaks, OR_ELSE(load(in + column) * direction, -FLT_MAX));
  const float peak = ACROSS_LANES(fmax, peaks) * direction;
  FOR_EACH_BLOCK sums += OR_ELSE(exp((load(in + column) - peak) * beta), 0.0f);
  const float factor = 1.0f / ACROSS_LANES(PLUS, sums);
  FOR_EACH_BLOCK store(exp((load(in + column) - peak) * beta) * factor, out + column, columns - column);
}
#endif
