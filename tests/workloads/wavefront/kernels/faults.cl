// Only wavefront 1 of work-group 5 goes wrong.
static bool is_chosen(void) { return get_global_id(0) == 5 * 128 + 70; }

kernel void read_global(global int* cells, int at) { if (is_chosen()) cells[0] = cells[at + get_local_id(0) - 70]; }
kernel void read_scalar(global int* cells, int at) { if (is_chosen()) cells[0] = ((constant int*)(ulong)cells)[at]; }
kernel void write_global(global int* cells, int at) { if (is_chosen()) cells[at] = 1; }
kernel void write_null(global int* cells, int at) { if (is_chosen()) *(global int*)(ulong)at = 1; }
kernel void misaligned(global int* cells, int at) { if (is_chosen()) atomic_inc((global int*)((global char*)cells + 1)); }
kernel void write_code(global int* cells, int at) { if (is_chosen()) *(global int*)__builtin_amdgcn_s_getpc() = 1; }

kernel void write_lds(global int* cells, int at) {
  volatile local int shared[100];
  if (is_chosen()) shared[at] = 1;
}

kernel void write_private(global int* cells, int at) {
  volatile int own[50];
  if (is_chosen()) own[at] = 1;
}

kernel void unknown(global int* cells, int at) { if (is_chosen()) __asm__ volatile(".long 0xBFFF0000"); }
kernel void jump(global int* cells, int at) { if (is_chosen()) __asm__ volatile("s_setpc_b64 %0" ::"s"(cells)); }
kernel void trap(global int* cells, int at) { if (is_chosen()) __asm__ volatile("s_trap 2"); }
kernel void endless(volatile global int* cells, int at) { if (is_chosen()) while (*cells == 0) continue; }
