/* A libcuda, or a libamdhip64 of a release to come, with which no module can work. */
#include <stddef.h>

/* What it calls a device's memory, and then managed memory. */
int fake_memory[2];

int GET_ATTRIBUTES(unsigned count, const int* attributes, void** values, const void* pointer) {
  if (pointer != &fake_memory[0] && pointer != &fake_memory[1]) return 1;
  for (size_t i = 0; i < count; ++i)
    *(unsigned*)values[i] = attributes[i] == 2 ? 2 : pointer == &fake_memory[1];
  return 0;
}
