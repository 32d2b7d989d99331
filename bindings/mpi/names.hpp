// MPI's collectives, as the summary and STRETTO_MPI_SKIP name them.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "stretto/codes.h"

namespace stretto::preload {

/// A stretto_kind, or one of those below, which are never served.
using Kind = unsigned;
inline constexpr Kind all_to_all_w = STRETTO_REDUCE_SCATTER_V + 1;
inline constexpr Kind neighbor_all_gather = all_to_all_w + 1;
inline constexpr Kind neighbor_all_gather_v = all_to_all_w + 2;
inline constexpr Kind neighbor_all_to_all = all_to_all_w + 3;
inline constexpr Kind neighbor_all_to_all_v = all_to_all_w + 4;
inline constexpr Kind neighbor_all_to_all_w = all_to_all_w + 5;
inline constexpr Kind kind_count = all_to_all_w + 6;

enum Form : unsigned { blocking, non_blocking, persistent, form_count };

struct Name {
  Kind kind;
  Form form;

  /// Such as Bcast, Ibcast or Bcast_init.
  [[nodiscard]] std::string text() const;
};

/// For each form, a bit for each kind.
struct NameSet {
  std::array<std::uint32_t, form_count> kinds{};

  static constexpr NameSet all() { return {{UINT32_MAX, UINT32_MAX, UINT32_MAX}}; }
  [[nodiscard]] bool contains(Name name) const { return (kinds[name.form] >> name.kind & 1U) != 0; }
  bool operator==(const NameSet&) const = default;
};

/// Those that STRETTO_MPI_SKIP lists. Throws for a word that names none.
NameSet skipped_names();

}  // namespace stretto::preload
