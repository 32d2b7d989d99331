// Transports other than threads and shm are shared objects, loaded when they are needed.
#pragma once

#include <string>

#include "stretto/transport.h"

namespace stretto::detail {

/// A symbol of the module with this name, or at this path if it has a slash. Throws if there is
/// none.
void* module_symbol(const std::string& module, const char* symbol);

/// Built in or loaded, and checked. Throws with the reason why it cannot be used.
STRETTO_EXPORT const stretto_transport& find_transport(const std::string& name);

}  // namespace stretto::detail
