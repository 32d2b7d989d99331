// Work-groups of 256 count bytes in LDS, and then meet in global atomics.
kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void histogram(global const uchar* bytes, global uint* counts, uint n) {
  local uint own[256];
  const int bin = get_local_id(0);
  own[bin] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint i = get_global_id(0); i < n; i += get_global_size(0)) atomic_inc(&own[bytes[i]]);
  barrier(CLK_LOCAL_MEM_FENCE);
  atomic_add(&counts[bin], own[bin]);
}
