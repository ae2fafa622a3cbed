// Elementwise operators and copies.

// The input is `in`, or else `unconverted`, which is quantized or dequantized first.
#if INT8
typedef float OtherItem;
#else
typedef char OtherItem;
#endif
kernel void map(global const Item* in, global const OtherItem* unconverted, global Item* restrict out,
                int pixels, int channels, float scale, float zero_point, float low, float high,
                EPILOGUE_PARAMETERS) {
  const int2 place = row_and_channel(channels);
  const int pixel = place.x, channel = place.y;
  if (pixel >= pixels) return;
  Values values;
  if (in) {
    values = load(in + pixel * channels + channel);
  } else {
    const float8 given = convert_float8(vload8(0, unconverted + pixel * channels + channel));
#if INT8
    values = requantize(given * scale, zero_point, low, high);
#else
    values = (given - zero_point) * scale;
#endif
  }
  finish(values, out, pixel, channel, channels, channels - channel, EPILOGUE);
}

// Copies rows of `length` items that are dense in the target, and `step` apart in the source. `axes` has a
// size, a source stride and a target stride for each axis of the rows, the innermost first.
kernel void copy(global const Item* restrict in, global Item* restrict out, int in_start, int out_start,
                 int rows, int length, int step, global const int* restrict axes, int axis_count) {
  const int2 place = row_and_channel(length);
  if (place.x >= rows) return;
  in += in_start + place.y * step;
  out += out_start + place.y;
  for (int axis = 0, rest = place.x; axis < axis_count; ++axis) {
    const int3 walk = vload3(axis, axes);
    in += rest % walk.x * walk.y;
    out += rest % walk.x * walk.z;
    rest /= walk.x;
  }
  const int count = min(length - place.y, LANES);
  if (step == 1) {
    store(load(in), out, count);
  } else {
    for (int i = 0; i < count; ++i) out[i] = in[i * step];
  }
}
