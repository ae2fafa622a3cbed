kernel void relu(global const float* input, global float* output, int size) {
  const int at = get_global_id(0);
  if (at < size) output[at] = fmax(input[at], 0.0f);
}
