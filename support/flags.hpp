// What every program does to its flags.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <string>

namespace stretto {

/// CLI11 reads 010 as octal. Call this once `app` has all its flags; 0x10 stays hexadecimal.
inline void ignore_leading_zeros(CLI::App& app) {
  const auto without_zeros = [](std::string text) {
    const std::size_t first = std::min(text.find_first_not_of(" +-"), text.size());
    std::size_t end = first;
    while (text[end] == '0' && text[end + 1] >= '0' && text[end + 1] <= '9') ++end;
    return text.erase(first, end - first);
  };
  for (CLI::Option* flag : app.get_options()) {
    const std::string type = flag->get_type_name();
    if (type.starts_with("INT") || type.starts_with("UINT")) flag->transform(without_zeros);
  }
}

}  // namespace stretto
