// Transports that are not built in are shared objects, loaded when they are needed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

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

/// The names of the algorithms that teams have: the built-in ones, and those of the transports that
/// a value of STRETTO_TRANSPORT names.
std::vector<std::string_view> team_algorithms(const std::string& transport_setting);

}  // namespace stretto::detail
