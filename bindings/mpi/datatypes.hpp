// What MPI's datatypes mean to Stretto.
#pragma once

#include <mpi.h>

#include <array>
#include <cstdint>
#include <memory>

#include "bindings/mpi/communicators.hpp"
#include "bindings/mpi/layout.hpp"

namespace stretto::preload {

/// The groups by which the MPI standard says which operators a type has.
enum class Numbers : std::uint8_t {
  none,
  c_signed,
  c_unsigned,
  fortran_integer,
  byte,
  boolean,
  fortran_logical,
  real,
  complex,
  // A value and its index, for MPI_MINLOC and MPI_MAXLOC.
  integer_and_int,
  real_and_int,
  two_reals,
};

struct Predefined {
  std::uintptr_t handle = 0;
  /// Of an element that has no gaps, and otherwise 0.
  std::uint8_t dense_bytes = 0;
  Numbers numbers = Numbers::none;
  /// Null in an empty slot. It is never freed.
  const Layout* layout = nullptr;
};

inline constexpr unsigned predefined_bits = 8;
/// A hash table, since asking MPI takes longer than a whole call may.
inline constinit std::array<Predefined, 1U << predefined_bits> predefined_types;

/// The type's entry, or the empty slot where it would be.
inline Predefined& predefined(MPI_Datatype type) {
  std::size_t slot = hash_handle<predefined_bits>(type.value());
  while (predefined_types[slot].handle != type.value() &&
         predefined_types[slot].layout != nullptr) {
    slot = (slot + 1) % predefined_types.size();
  }
  return predefined_types[slot];
}

void start_datatypes();

/// Of any type but MPI_DATATYPE_NULL. It is worked out once, and may outlive the type.
std::shared_ptr<const Layout> layout_of(MPI_Datatype type);
/// The same, for as long as the type lives. Counting its owners would take much of a short call.
const Layout& borrow_layout(MPI_Datatype type);

}  // namespace stretto::preload
