// Each work-group sums its values as a tree in LDS. Its size is a power of two.
kernel void reduction(global const int* values, global int* sums, local int* partial) {
  const int i = get_local_id(0);
  partial[i] = values[get_global_id(0)];
  for (int width = get_local_size(0) / 2; width > 0; width /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < width) partial[i] += partial[i + width];
  }
  if (i == 0) sums[get_group_id(0)] = partial[0];
}
