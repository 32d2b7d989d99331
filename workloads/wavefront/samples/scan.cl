// Each wavefront's inclusive prefix sums, twice: with shuffles, and with DPP.

int shuffled_scan(int value, int lane) {
  for (int distance = 1; distance < 64; distance *= 2) {
    const int below = __builtin_amdgcn_ds_bpermute(4 * (lane - distance), value);
    if (lane >= distance) value += below;
  }
  return value;
}

#define ROUTED(value, control, rows) __builtin_amdgcn_update_dpp(0, value, control, rows, 0xF, false)

int dpp_scan(int value) {
  value += ROUTED(value, 0x111, 0xF);         // row_shr:1
  value += ROUTED(value, 0x112, 0xF);         // row_shr:2
  value += ROUTED(value, 0x114, 0xF);         // row_shr:4
  value += ROUTED(value, 0x118, 0xF);         // row_shr:8
  value += ROUTED(value, 0x142, 0xA);         // row_bcast:15
  return value + ROUTED(value, 0x143, 0xC);  // row_bcast:31
}

kernel void scan(global const int* values, global int* by_shuffle, global int* by_dpp) {
  const int i = get_global_id(0);
  const int lane = __builtin_amdgcn_mbcnt_hi(~0U, __builtin_amdgcn_mbcnt_lo(~0U, 0));
  const int value = values[i];
  by_shuffle[i] = shuffled_scan(value, lane);
  by_dpp[i] = dpp_scan(value);
}
