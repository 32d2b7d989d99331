// One Jacobi step. The border keeps its values.
kernel void stencil(global const float* in, global float* out, int width, int height) {
  const int x = get_global_id(0), y = get_global_id(1);
  if (x >= width || y >= height) return;
  const int i = y * width + x;
  if (x == 0 || y == 0 || x == width - 1 || y == height - 1) {
    out[i] = in[i];
  } else {
    out[i] = (in[i - 1] + in[i + 1] + in[i - width] + in[i + width]) / 4;
  }
}
