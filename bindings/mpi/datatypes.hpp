// What MPI's datatypes and operators mean to Stretto.
#pragma once

#include <mpi.h>
#include <stretto/stretto.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "bindings/mpi/communicators.hpp"

namespace stretto::preload {

struct Layout {
  std::size_t bytes = 0;  // of one element's data
  MPI_Aint extent = 0;
  /// Whether elements lie in memory as they do when packed.
  bool is_dense = true;
};

struct Predefined {
  MPI_Datatype handle = {};
  std::uint8_t bytes = 0;  // 0 in an empty slot
  std::uint8_t type = STRETTO_OPAQUE;
  std::uint8_t parts = 1;       // a complex number has two
  std::uint16_t operators = 0;  // a bit for each stretto_op that is served
};

inline constexpr unsigned predefined_bits = 8;
/// A hash table, since asking MPI takes longer than a whole call may.
inline std::array<Predefined, 1U << predefined_bits> predefined_types;

void learn_predefined_types();

/// The type's entry, or the empty slot where it would be.
inline Predefined& slot_of(MPI_Datatype type) {
  std::size_t slot = hash_handle<predefined_bits>(type);
  while (predefined_types[slot].handle != type && predefined_types[slot].bytes != 0) {
    slot = (slot + 1) % predefined_types.size();
  }
  return predefined_types[slot];
}

Layout ask_for_layout(MPI_Datatype type);

inline Layout layout_of(MPI_Datatype type) {
  const std::uint8_t bytes = slot_of(type).bytes;
  return bytes != 0 ? Layout{bytes, bytes} : ask_for_layout(type);
}

inline stretto_op operator_of(MPI_Op op) {
  if (op == MPI_SUM) return STRETTO_SUM;
  if (op == MPI_MAX) return STRETTO_MAX;
  if (op == MPI_MIN) return STRETTO_MIN;
  if (op == MPI_PROD) return STRETTO_PRODUCT;
  if (op == MPI_LAND) return STRETTO_LOGICAL_AND;
  if (op == MPI_LOR) return STRETTO_LOGICAL_OR;
  if (op == MPI_LXOR) return STRETTO_LOGICAL_XOR;
  if (op == MPI_BAND) return STRETTO_BIT_AND;
  if (op == MPI_BOR) return STRETTO_BIT_OR;
  if (op == MPI_BXOR) return STRETTO_BIT_XOR;
  return STRETTO_NO_OP;
}

struct Arithmetic {
  stretto_datatype type;
  const stretto_operator& op;
  std::size_t parts;
  std::size_t bytes;
};

/// Constants, since copying a struct that has just been written stalls the processor.
inline constexpr auto builtins = [] {
  std::array<stretto_operator, STRETTO_USER_OP> all{};
  for (unsigned code = 0; code < all.size(); ++code) all[code].op = static_cast<stretto_op>(code);
  return all;
}();

/// Nothing if this reduction is left to the host MPI.
inline std::optional<Arithmetic> arithmetic_of(MPI_Datatype type, MPI_Op op) {
  const Predefined& known = slot_of(type);
  const stretto_op code = operator_of(op);
  if ((known.operators >> code & 1U) == 0) return std::nullopt;
  return Arithmetic{known.type, builtins[code], known.parts, known.bytes};
}

/// Elements of any datatype, and how many bytes they pack into.
struct Elements {
  void* buffer;
  std::size_t count;
  MPI_Datatype type;
  std::size_t bytes;
};

void pack(Elements elements, void* packed);
void unpack(const void* packed, Elements elements);

}  // namespace stretto::preload
