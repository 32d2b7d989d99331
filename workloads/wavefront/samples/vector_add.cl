kernel void vector_add(global const float* a, global const float* b, global float* sum, int n) {
  const int i = get_global_id(0);
  if (i < n) sum[i] = a[i] + b[i];
}
