constant int table[4] = {2, 3, 5, 7};
global int variable;
global int* global pointer = &variable;

static __attribute__((noinline)) double ratio(double a, double b) { return a / b; }

// A little of everything, for the fuzzer to damage.
kernel void victim(global int* cells) {
  local int shared[128];
  int own[40];
  const int i = get_local_id(0);
  for (int k = 0; k < 40; k += 1 + i % 3) own[k] = k * i;
  shared[i] = own[i % 4 * 6] + table[i % 4] + *pointer;
  barrier(CLK_LOCAL_MEM_FENCE);
  const int routed = __builtin_amdgcn_update_dpp(0, shared[i ^ 1], 0x111, 0xF, 0xF, false);
  cells[i] = __builtin_amdgcn_ds_bpermute(i, routed) / (i + 1) + (int)ratio(i, 3) + (int)sin((float)i);
  atomic_add(&cells[200 + i % 5], atomic_inc(&shared[0]));
}
