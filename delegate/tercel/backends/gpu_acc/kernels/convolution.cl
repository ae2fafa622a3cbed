// Direct convolutions. A work item makes LANES channels of PIXELS consecutive pixels.
// With HALF, weights are halves, and each four products are summed in half precision before they join a
// float.
#if INT8
typedef char Weight;
typedef int4 Inputs;
typedef int8 Products;
#define to_inputs(stored) (convert_int4(stored) - in_zero_point)
#define load_weights(position, from) (convert_int8(vload8(position, from)) - weight_zero_point)
#define multiply_add mad24
#else
#if HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half Weight;
typedef half4 Inputs;
typedef half8 Products;
#define to_inputs convert_half4
#else
typedef float Weight;
typedef float4 Inputs;
typedef float8 Products;
#define to_inputs convert_float4
#endif
#define load_weights vload8
#define multiply_add(a, b, c) ((a) * (b) + (c))
#endif

// Floats use none of `factors` to `high`.
#define LAYER_PARAMETERS                                                                                     \
  global const Item *restrict in, global const Weight *restrict weights, global const Value *restrict bias,  \
      global Item *restrict out, int pixels, int channels, int filters, int height, int width,               \
      int out_height, int out_width, int size_y, int size_x, int stride_y, int stride_x, int pad_top,        \
      int pad_left, int dilation_y, int dilation_x, global const float *restrict factors, int in_zero_point, \
      int weight_zero_point, float zero_point, float low, float high, EPILOGUE_PARAMETERS

// For each pixel, the first row of its image and the corner of its window. Those past the end repeat the
// last.
#define BEGIN_TILE(first_pixel, filter)                                                                \
  int image_rows[PIXELS], tops[PIXELS], lefts[PIXELS];                                                 \
  Values sums[PIXELS];                                                                                 \
  {                                                                                                    \
    int x = first_pixel % out_width, y = first_pixel / out_width % out_height;                         \
    int image_row = first_pixel / out_width / out_height * height;                                     \
    UNROLL for (int p = 0; p < PIXELS; ++p) {                                                          \
      image_rows[p] = image_row, tops[p] = y * stride_y - pad_top, lefts[p] = x * stride_x - pad_left; \
      sums[p] = bias ? vload8(0, bias + filter) : (Values)(0);                                         \
      if (first_pixel + p + 1 < pixels && ++x == out_width) {                                          \
        x = 0;                                                                                         \
        if (++y == out_height) y = 0, image_row += height;                                             \
      }                                                                                                \
    }                                                                                                  \
  }

// A tap in the padding reads the first pixel, and its values are dropped.
#define LOCATE_TAP(tap_y, tap_x)                                                   \
  int offsets[PIXELS];                                                             \
  bool is_inside[PIXELS];                                                          \
  UNROLL for (int p = 0; p < PIXELS; ++p) {                                        \
    const int y = tops[p] + tap_y * dilation_y, x = lefts[p] + tap_x * dilation_x; \
    is_inside[p] = (uint)y < (uint)height && (uint)x < (uint)width;                \
    offsets[p] = is_inside[p] ? ((image_rows[p] + y) * width + x) * channels : 0;  \
  }

#if INT8
#define RESULT(sum, filter) \
  requantize(convert_float8(sum) * vload8(0, factors + filter), zero_point, low, high)
#else
#define RESULT(sum, filter) sum
#endif

#define END_TILE(first_pixel, filter, count)                                          \
  for (int pixel = first_pixel; pixel < min(first_pixel + PIXELS, pixels); ++pixel) { \
    TAKE_FIRST(sum, sums, PIXELS)                                                     \
    finish(RESULT(sum, filter), out, pixel, filter, filters, count, EPILOGUE);        \
  }

static inline Values add_products(Values sum, Inputs x, Products w0, Products w1, Products w2, Products w3) {
#if INT8
  sum = mad24((int8)x.s1, w1, mad24((int8)x.s0, w0, sum));
  return mad24((int8)x.s3, w3, mad24((int8)x.s2, w2, sum));
#elif HALF
  return sum + convert_float8(x.s0 * w0 + x.s1 * w1 + x.s2 * w2 + x.s3 * w3);
#else
  return sum + x.s0 * w0 + x.s1 * w1 + x.s2 * w2 + x.s3 * w3;
#endif
}

// Adds the products of four channels, of which the first `count` are there. What lies beyond may be NaN.
#define ADD_CHANNELS(channel, count)                                             \
  {                                                                              \
    const Products w0 = load_weights(0, weights), w1 = load_weights(1, weights); \
    const Products w2 = load_weights(2, weights), w3 = load_weights(3, weights); \
    weights += blocks * 4 * LANES;                                               \
    UNROLL for (int p = 0; p < PIXELS; ++p) {                                    \
      Inputs x = to_inputs(vload4(0, in + offsets[p] + (channel)));              \
      if (!is_inside[p]) x = (Inputs)(0);                                        \
      if ((count) < 2) x.s1 = 0;                                                 \
      if ((count) < 3) x.s2 = 0;                                                 \
      if ((count) < 4) x.s3 = 0;                                                 \
      sums[p] = add_products(sums[p], x, w0, w1, w2, w3);                        \
    }                                                                            \
  }

// Also a fully connected layer, and with a group for each position, the products of Winograd's algorithm.
// The weights are [tap][channels of a group / 4][group][filters of a group / LANES][4][LANES].
kernel void convolve(LAYER_PARAMETERS, int groups) {
  const int depth = channels / groups, group_filters = filters / groups,
            group_blocks = blocks_of(group_filters);
  const int block = get_global_id(0), blocks = groups * group_blocks, first_pixel = get_global_id(1) * PIXELS;
  if (block >= blocks || first_pixel >= pixels) return;
  const int group = block / group_blocks, place = block % group_blocks * LANES;
  const int filter = group * group_filters + place;
  in += group * depth;
  weights += block * 4 * LANES;
  BEGIN_TILE(first_pixel, filter)
  for (int tap_y = 0; tap_y < size_y; ++tap_y) {
    for (int tap_x = 0; tap_x < size_x; ++tap_x) {
      LOCATE_TAP(tap_y, tap_x)
      int channel = 0;
      for (; channel + 4 <= depth; channel += 4) ADD_CHANNELS(channel, 4)
      if (channel < depth) ADD_CHANNELS(channel, depth - channel)
    }
  }
  END_TILE(first_pixel, filter, group_filters - place)
}

#if !HALF
static inline Values load_repeated(global const Item* from, int8 at) {
  return (Values)(from[at.s0], from[at.s1], from[at.s2], from[at.s3], from[at.s4], from[at.s5], from[at.s6],
                  from[at.s7]);
}

// The weights are [tap][filter], as in the model.
kernel void depthwise(LAYER_PARAMETERS) {
  const int2 place = row_and_channel(filters);
  const int first_pixel = place.x * PIXELS, filter = place.y;
  if (first_pixel >= pixels) return;
  int8 sources = filter + LANE_NUMBERS;
  if (filters != channels) sources /= filters / channels;
  weights += filter;
  BEGIN_TILE(first_pixel, filter)
  for (int tap_y = 0; tap_y < size_y; ++tap_y) {
    for (int tap_x = 0; tap_x < size_x; ++tap_x, weights += filters) {
      LOCATE_TAP(tap_y, tap_x)
      const Values w = load_weights(0, weights);
      UNROLL for (int p = 0; p < PIXELS; ++p) {
        global const Item* from = in + offsets[p];
        const Values x = filters == channels ? load(from + filter) : load_repeated(from, sources);
        if (is_inside[p]) sums[p] = multiply_add(x - (Value)in_zero_point, w, sums[p]);
      }
    }
  }
  END_TILE(first_pixel, filter, filters - filter)
}
#endif
