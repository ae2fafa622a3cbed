// The transforms of Winograd's F(TILE x TILE, 3x3), for floats. `convolve` makes the products between them.
// Transformed values are [tile][SPAN][SPAN][channel]. A work item makes one row of a tile: a whole one would
// not fit its registers.
#define SPAN (TILE + 2)

// These go with FILTER_TRANSFORMS in backends/arithmetic.py.
#if TILE == 4
constant float kInput[SPAN][SPAN] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                     {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
constant float kOutput[TILE][SPAN] = {
    {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 4}};
#else
constant float kInput[SPAN][SPAN] = {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}};
constant float kOutput[TILE][SPAN] = {{1, 1, 1, 0}, {0, 1, -1, -1}};
#endif

static inline float8 combine(constant float* coefficients, const float8* values) {
  float8 sum = 0.0f;
  UNROLL for (int i = 0; i < SPAN; ++i) {
    if (coefficients[i] != 0) sum += coefficients[i] * values[i];
  }
  return sum;
}

kernel void winograd_input(global const float* restrict in, global float* restrict out, int tiles,
                           int tiles_y, int tiles_x, int channels, int height, int width, int pad_top,
                           int pad_left) {
  const int2 place = row_and_channel(channels);
  const int tile = place.x / SPAN, row = place.x % SPAN, channel = place.y;
  if (tile >= tiles) return;
  const int image = tile / tiles_x / tiles_y;
  const int top = tile / tiles_x % tiles_y * TILE - pad_top, left = tile % tiles_x * TILE - pad_left;
  float8 columns[SPAN];
  UNROLL for (int i = 0; i < SPAN; ++i) columns[i] = 0.0f;
  for (int y = max(top, 0); y < min(top + SPAN, height); ++y) {
    const float coefficient = kInput[row][y - top];
    if (coefficient == 0) continue;
    global const float* from = in + (image * height + y) * width * channels + channel;
    UNROLL for (int i = 0; i < SPAN; ++i) {
      if ((uint)(left + i) < (uint)width) columns[i] += coefficient * load(from + (left + i) * channels);
    }
  }
  out += place.x * SPAN * channels + channel;
  UNROLL for (int i = 0; i < SPAN; ++i)
      store(combine(kInput[i], columns), out + i * channels, channels - channel);
}

kernel void winograd_output(global const float* restrict in, global const float* restrict bias,
                            global float* restrict out, int tiles, int tiles_y, int tiles_x, int filters,
                            int out_height, int out_width, EPILOGUE_PARAMETERS) {
  const int2 place = row_and_channel(filters);
  const int tile = place.x / TILE, row = place.x % TILE, filter = place.y;
  const int image = tile / tiles_x / tiles_y, y = tile / tiles_x % tiles_y * TILE + row,
            left = tile % tiles_x * TILE;
  if (tile >= tiles || y >= out_height) return;
  in += tile * SPAN * SPAN * filters + filter;
  float8 columns[SPAN], sums[TILE];
  UNROLL for (int i = 0; i < SPAN; ++i) columns[i] = 0.0f;
  for (int k = 0; k < SPAN; ++k, in += SPAN * filters) {
    const float coefficient = kOutput[row][k];
    if (coefficient == 0) continue;
    UNROLL for (int i = 0; i < SPAN; ++i) columns[i] += coefficient * load(in + i * filters);
  }
  UNROLL for (int i = 0; i < TILE; ++i) sums[i] = combine(kOutput[i], columns) + load(bias + filter);
  for (int x = left; x < min(left + TILE, out_width); ++x) {
    TAKE_FIRST(sum, sums, TILE)
    finish(sum, out, (image * out_height + y) * out_width + x, filter, filters, filters - filter, EPILOGUE);
  }
}
