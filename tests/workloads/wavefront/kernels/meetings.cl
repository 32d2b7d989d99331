// Work-groups that wait for each other.

#define LOAD(at) atomic_load_explicit(at, memory_order_acquire, memory_scope_device)
#define STORE(at, value) atomic_store_explicit(at, value, memory_order_release, memory_scope_device)

// Each group waits for the next one's flag, so the first to start is the last to end.
kernel void relay(global atomic_int* flags, global int* sums) {
  const int group = get_group_id(0);
  if (get_local_id(0) != 0) return;
  int sum = group;
  if (group + 1 < get_num_groups(0)) {
    while (LOAD(&flags[group + 1]) == 0) continue;
    sum += sums[group + 1];
  }
  sums[group] = sum;
  STORE(&flags[group], 1);
}

// The order in which wavefronts get the lock is up to the machine.
kernel void lock(volatile global int* state, global int* order) {
  if (get_local_id(0) % 64 != 0) return;
  while (atomic_cmpxchg(&state[0], 0, 1) != 0) continue;
  const int turn = state[1];
  order[turn] = get_global_id(0) / 64;
  state[1] = turn + 1;
  atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_release, memory_scope_device);
  atomic_xchg(&state[0], 0);
}

kernel void grid_barrier(volatile global int* arrived, volatile global int* cells, int rounds) {
  const int i = get_global_id(0), n = get_global_size(0);
  for (int round = 0; round < rounds; ++round) {
    cells[(round + 1) % 2 * n + i] = cells[round % 2 * n + (i + 300) % n] + 1;
    work_group_barrier(CLK_GLOBAL_MEM_FENCE, memory_scope_device);
    if (get_local_id(0) == 0) {
      atomic_inc(arrived);
      while (*arrived < (round + 1) * get_num_groups(0)) continue;
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
  }
}

// The older wavefronts keep LDS busy while they wait for the youngest.
kernel __attribute__((reqd_work_group_size(1024, 1, 1))) void spin_on_lds(global int* out) {
  volatile local int flag;
  flag = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 1023) flag = 7;
  if (get_local_id(0) < 960) while (flag == 0) continue;
  if (get_local_id(0) == 0) *out = flag;
}

// Tickets, a float sum and a race, whose bits all depend on the order of events.
kernel void race(volatile global uint* cells, global uint* tickets) {
  const uint i = get_global_id(0);
  tickets[i] = atomic_inc(&cells[0]) + cells[2 + i * 37 % 500];
  cells[2 + i * 91 % 500] = i << 16;
  if (i % 601 != 0) return;
  uint old = 0, guess;
  do {
    guess = old;
    old = atomic_cmpxchg(&cells[1], guess, as_uint(as_float(guess) + 1.f / (i + 1)));
  } while (old != guess);
}
