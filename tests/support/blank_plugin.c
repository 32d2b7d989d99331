/* A table that a test fills in before its first use. */
#include <stretto/transport.h>

const stretto_transport* stretto_transport_table(void) {
  static stretto_transport table;
  return &table;
}
