#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable

// Each item passes through LDS and private memory on its way to the mirrored place of its group.
#define MIRROR(T)                                                         \
  kernel void mirror_##T(global const T* in, global T* out, int turn) {   \
    local T shared[128];                                                  \
    T own[5];                                                             \
    const int i = get_local_id(0), first = get_group_id(0) * 128;         \
    for (int k = 0; k < 5; ++k) own[k] = (T)k;                            \
    own[(i + turn) % 5] = in[first + i];                                  \
    shared[i] = own[(i + 2 * turn) % 5];                                  \
    barrier(CLK_LOCAL_MEM_FENCE);                                         \
    out[first + i] = shared[127 - i];                                     \
  }
MIRROR(char) MIRROR(short) MIRROR(int) MIRROR(long) MIRROR(uchar4) MIRROR(ushort8) MIRROR(float4)
MIRROR(char2) MIRROR(int8) MIRROR(double2)

kernel void widen(global const char* bytes, global const short* shorts, global int* out) {
  local char shared_bytes[64];
  local short shared_shorts[64];
  const int i = get_local_id(0);
  shared_bytes[i] = bytes[i];
  shared_shorts[i] = shorts[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  vstore3((int3)(bytes[63 - i], shorts[63 - i], shared_bytes[63 - i]), 2 * i, out);
  vstore3((int3)(shared_shorts[63 - i], (uchar)shared_bytes[i ^ 1], vload4(0, bytes + i).w), 2 * i + 1, out);
}

#define ATOMICS(NAME, SPACE, S, U, call)                                 \
  static void NAME(volatile SPACE U* cell, U value, global U* seen) {    \
    call##add(cell + 0, value);                                          \
    call##sub(cell + 1, value);                                          \
    call##min(cell + 2, value);                                          \
    call##max(cell + 3, value);                                          \
    call##min((volatile SPACE S*)cell + 4, (S)value);                    \
    call##max((volatile SPACE S*)cell + 5, (S)value);                    \
    call##and(cell + 6, value | value >> 1 | ~(U)0xFF);                  \
    call##or(cell + 7, value & 0xF0F0);                                  \
    call##xor(cell + 8, value);                                          \
    seen[0] = call##inc(cell + 9);                                       \
    seen[1] = call##xchg(cell + 10, value);                              \
    U old = 0, guess;                                                    \
    do {                                                                 \
      guess = old;                                                       \
      old = call##cmpxchg(cell + 11, guess, guess + value);              \
    } while (old != guess);                                              \
  }

#define ATOMIC_KERNELS(S, U, call)                                                        \
  ATOMICS(on_global_##U, global, S, U, call)                                              \
  ATOMICS(on_local_##U, local, S, U, call)                                                \
  kernel void global_atomics_##U(global U* cells, global const U* in, global U* seen) {   \
    on_global_##U(cells, in[get_global_id(0)], seen + 2 * get_global_id(0));              \
  }                                                                                       \
  kernel void local_atomics_##U(global U* cells, global const U* in, global U* seen) {    \
    local U shared[12];                                                                   \
    const int i = get_local_id(0);                                                        \
    if (i < 12) shared[i] = cells[i];                                                     \
    barrier(CLK_LOCAL_MEM_FENCE);                                                         \
    on_local_##U(shared, in[i], seen + 2 * i);                                            \
    barrier(CLK_LOCAL_MEM_FENCE);                                                         \
    if (i < 12) cells[i] = shared[i];                                                     \
  }
ATOMIC_KERNELS(int, uint, atomic_)
ATOMIC_KERNELS(long, ulong, atom_)

static __attribute__((noinline)) int bump(generic short* at, int by) { return *at += by; }

// The lanes of one flat instruction reach all three memories.
kernel void apertures(global short* cells, global int* out) {
  local short shared[256];
  short own[7];
  const int i = get_local_id(0);
  for (int k = 0; k < 7; ++k) own[k] = 100 + k;
  shared[i] = 200;
  generic short* const at = i % 3 == 0 ? (generic short*)&cells[i] : i % 3 == 1 ? (generic short*)&shared[i] : (generic short*)&own[i % 7];
  out[2 * i] = bump(at, i);
  out[2 * i + 1] = cells[i] + shared[i] + own[i % 7];
}

kernel void geometry(global uint* out) {
  const size_t x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
  global uint* const own = out + 13 * ((z * get_global_size(1) + y) * get_global_size(0) + x);
  for (int axis = 0; axis < 3; ++axis) {
    own[axis] = get_local_id(axis);
    own[3 + axis] = get_group_id(axis);
    own[6 + axis] = get_local_size(axis);
    own[9 + axis] = get_num_groups(axis);
  }
  own[12] = get_work_dim();
}

// A work-group sees its own stores to global memory, in order.
kernel void through_global(volatile global int* cells, int rounds) {
  const int i = get_global_id(0), other = i ^ 255;
  for (int round = 0; round < rounds; ++round) {
    cells[i] += 1;
    const int seen = cells[i];
    barrier(CLK_GLOBAL_MEM_FENCE);
    cells[other] = 2 * seen;
    barrier(CLK_GLOBAL_MEM_FENCE);
  }
}

kernel void early_exit(global int* out) {
  local int shared[64];
  const int i = get_local_id(0);
  if (i >= 128) return;
  if (i < 64) shared[i] = 3 * i;
  barrier(CLK_LOCAL_MEM_FENCE);
  out[i] = shared[i % 64];
}

typedef struct { char tag; float scale; long steps[3]; } Recipe;
global int counter = 40;
constant char* constant names[] = {"zero", "one", "two"};

kernel void values(global double* out, char a, ushort b, long c, double d, float4 e, Recipe f, local char* g, local long* h) {
  const int i = get_local_id(0);
  g[i] = i;
  h[i] = c;
  barrier(CLK_LOCAL_MEM_FENCE);
  const double all[] = {a, b, h[2 - i], d, e.w, f.tag + f.scale, f.steps[i], g[2 - i], names[i][1], atomic_inc(&counter)};
  for (int k = 0; k < 10; ++k) out[10 * i + k] = all[k];
}
