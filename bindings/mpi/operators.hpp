// What MPI's operators mean to Stretto.
#pragma once

#include <mpi.h>
#include <stretto/stretto.h>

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

/// One of Stretto's own operators on one of its own types.
struct Builtin {
  stretto_op op = STRETTO_NO_OP;
  stretto_type type = STRETTO_U8;
  /// The size of `type`: half that of a complex number.
  unsigned bytes = 1;
  /// Ranks may differ in whether their integers are signed, and only this reduction would show it.
  bool orders_integers = false;
};

/// Its `op` is STRETTO_NO_OP unless the MPI standard defines this reduction and Stretto has it.
inline Builtin builtin_for(const Predefined& type, MPI_Op op) {
  constexpr std::array signed_types{STRETTO_I8, STRETTO_I16, STRETTO_I32, STRETTO_I64};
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
    const auto& types = is_signed && orders ? signed_types : unsigned_types;
    return is_defined ? Builtin{served, types[std::countr_zero(bytes)], bytes, orders} : Builtin{};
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

/// Up to this length, a minimum or maximum of integers is found in both orders, signed and
/// unsigned, and each rank takes the one that it asked for.
inline constexpr std::size_t longest_in_both_orders = 256;

/// Doubles the length of the data, and halves it again.
void spread_into_both_orders(std::byte* data, std::size_t bytes, std::size_t width);
void keep_one_order(std::byte* data, std::size_t bytes, std::size_t width, bool is_signed);

struct UserOperator;

/// How packed bytes are combined. As it is made, they are only moved.
struct Reduction {
  stretto_datatype type = STRETTO_U8;
  /// The size of `type`.
  std::size_t unit = 1;
  stretto_operator op = {};
  bool is_in_both_orders = false;
  bool is_signed = false;

  // What a user's function is called with.
  std::shared_ptr<const UserOperator> user;
  MPI_Datatype datatype = {};
  std::shared_ptr<const Layout> layout;

  /// False if the reduction is left to the host MPI. `bytes` is the length of the longest block,
  /// and `is_one_block` says that there is no other. Afterwards this object must not move.
  bool choose(MPI_Op handle, MPI_Datatype of, std::size_t bytes, bool is_one_block);
};

}  // namespace stretto::preload
