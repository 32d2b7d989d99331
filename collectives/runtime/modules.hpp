// Transports other than threads and shm are shared objects, loaded when they are needed.
#pragma once

#include <string>

#include "stretto/transport.h"

namespace stretto::detail {

/// A symbol of libstretto-NAME.so, or of the library at this path if it has a slash. Throws the
/// loader's reason if there is none.
void* library_symbol(const std::string& name, const char* symbol);

/// A symbol of the transport module with this name, or at this path if it has a slash. Throws if
/// there is none.
void* module_symbol(const std::string& module, const char* symbol);

/// Built in or loaded, and checked. Throws with the reason why it cannot be used.
STRETTO_EXPORT const stretto_transport& find_transport(const std::string& name);

class CardDriver;

/// Null unless the table is cclo's.
CardDriver* card_driver_of(const stretto_transport& table, void* endpoint);

}  // namespace stretto::detail
