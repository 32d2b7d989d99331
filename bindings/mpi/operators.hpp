// What MPI's operators mean to Stretto.
#pragma once

#include <mpi.h>
#include <stretto/stretto.h>

#include <array>
#include <bit>
#include <memory>

#include "bindings/mpi/datatypes.hpp"

namespace stretto::preload {

inline stretto_op code_of(MPI_Op op) {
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

/// Constants, since copying a struct that has just been written stalls the processor.
inline constexpr auto builtin_operators = [] {
  std::array<stretto_operator, STRETTO_USER_OP> all{};
  for (unsigned code = 0; code < all.size(); ++code) all[code].op = static_cast<stretto_op>(code);
  return all;
}();

/// STRETTO_MIN or STRETTO_MAX, with a function for integers of this size.
const stretto_operator& integer_order(stretto_op op, unsigned bytes, bool is_signed);

/// One of Stretto's own operators on one of its own types.
struct Builtin {
  stretto_op op = STRETTO_NO_OP;
  stretto_type type = STRETTO_U8;
  /// The size of `type`: half that of a complex number.
  unsigned bytes = 1;
  /// Ranks may differ in whether their integers are signed, which matters only to a minimum or a
  /// maximum. Those see the elements as opaque, so that ranks compare the size and not the sign.
  bool orders_integers = false;
  bool is_signed = false;

  [[nodiscard]] stretto_datatype datatype() const {
    return orders_integers ? STRETTO_BYTES(bytes) : stretto_datatype{type};
  }
  [[nodiscard]] const stretto_operator& operation() const {
    return orders_integers ? integer_order(op, bytes, is_signed) : builtin_operators[op];
  }
};

/// Its `op` is STRETTO_NO_OP unless the MPI standard defines this reduction and Stretto has it.
inline Builtin builtin_for(const Predefined& type, MPI_Op op) {
  constexpr std::array unsigned_types{STRETTO_U8, STRETTO_U16, STRETTO_U32, STRETTO_U64};
  const stretto_op code = code_of(op);
  const bool orders = code == STRETTO_MIN || code == STRETTO_MAX;
  const bool is_arithmetic = orders || code == STRETTO_SUM || code == STRETTO_PRODUCT;
  const bool is_bitwise =
      code == STRETTO_BIT_AND || code == STRETTO_BIT_OR || code == STRETTO_BIT_XOR;
  const bool is_logical = !is_arithmetic && !is_bitwise && code != STRETTO_NO_OP;
  const unsigned bytes = type.dense_bytes / (type.numbers == Numbers::complex ? 2 : 1);
  if (bytes == 0 || bytes > 8) return {};
  const auto on_integers = [&](bool is_defined, stretto_op served, bool is_signed = false) {
    if (!is_defined) return Builtin{};
    return Builtin{served, unsigned_types[std::countr_zero(bytes)], bytes, orders, is_signed};
  };
  const Builtin on_reals{code, bytes == 4 ? STRETTO_F32 : STRETTO_F64, bytes};
  switch (type.numbers) {
    case Numbers::real: return is_arithmetic ? on_reals : Builtin{};
    case Numbers::complex: return code == STRETTO_SUM ? on_reals : Builtin{};
    case Numbers::c_signed: return on_integers(true, code, true);
    case Numbers::c_unsigned: return on_integers(true, code);
    case Numbers::fortran_integer: return on_integers(!is_logical, code, true);
    case Numbers::byte: return on_integers(is_bitwise, code);
    case Numbers::boolean: return on_integers(is_logical, code);
    case Numbers::fortran_logical:
      // True is 1 to some compilers and -1 to others, and a bitwise operator keeps either.
      return on_integers(is_logical, code == STRETTO_LOGICAL_AND  ? STRETTO_BIT_AND
                                     : code == STRETTO_LOGICAL_OR ? STRETTO_BIT_OR
                                                                  : STRETTO_BIT_XOR);
    default: return {};
  }
}

struct UserOperator;

/// How packed bytes are combined. As it is made, they are only moved.
struct Reduction {
  stretto_datatype type = STRETTO_U8;
  /// The size of `type`.
  std::size_t unit = 1;
  stretto_operator op = {};

  // What a user's function is called with.
  std::shared_ptr<const UserOperator> user;
  MPI_Datatype datatype = {};
  /// Null with a `Builtin`, whose types have no gaps.
  std::shared_ptr<const Layout> layout;

  /// False if the reduction is left to the host MPI. `bytes` is the length of the longest block,
  /// and `is_one_block` says that there is no other. Afterwards this object must not move.
  bool choose(MPI_Op handle, MPI_Datatype of, std::size_t bytes, bool is_one_block);
};

}  // namespace stretto::preload
