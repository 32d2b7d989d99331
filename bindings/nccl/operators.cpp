#include "bindings/nccl/operators.hpp"

#include <atomic>
#include <cstdint>
#include <cstring>

#include "bindings/nccl/errors.hpp"
#include "stretto/types.hpp"
#include "support/float_mode.hpp"

namespace stretto::nccl {
namespace {

template <class T>
double read_weight(const void* address) {
  T weight;
  std::memcpy(&weight, address, sizeof weight);
  if constexpr (std::is_same_v<T, std::int64_t>) {
    constexpr std::int64_t exact = std::int64_t{1} << 53;
    if (weight < -exact || weight > exact)
      throw Refusal("a host scalar beyond 2^53 is not supported: put it in device memory");
  }
  if constexpr (std::is_class_v<T>) {
    return static_cast<float>(weight);
  } else {
    return static_cast<double>(weight);
  }
}

struct TypeRow {
  stretto_type code;
  double (*read_weight)(const void* address);
};

const TypeRow& row_of(ncclDataType_t type) {
  static constexpr std::array<TypeRow, ncclNumTypes> rows{{
      {STRETTO_I8, read_weight<std::int8_t>},
      {STRETTO_U8, read_weight<std::uint8_t>},
      {STRETTO_I32, read_weight<std::int32_t>},
      {STRETTO_U32, read_weight<std::uint32_t>},
      {STRETTO_I64, read_weight<std::int64_t>},
      {STRETTO_U64, read_weight<std::int64_t>},  // products wrap, so the sign does not matter
      {STRETTO_F16, read_weight<f16>},
      {STRETTO_F32, read_weight<float>},
      {STRETTO_F64, read_weight<double>},
      {STRETTO_BF16, read_weight<bf16>},
      {STRETTO_F8_E4M3, read_weight<f8_e4m3>},
      {STRETTO_F8_E5M2, read_weight<f8_e5m2>},
  }};
  if (type < 0 || type >= ncclNumTypes) reject("type {} is not an ncclDataType_t", +type);
  return rows[type];
}

/// Counted for the whole process, so that a stale operator, or another communicator's, is caught.
ncclRedOp_t new_operator_number() {
  static std::atomic<unsigned> count = 0;
  return static_cast<ncclRedOp_t>(ncclNumOps + count++ % (INT_MAX - ncclNumOps));
}

[[noreturn]] void reject_unknown(ncclRedOp_t op) {
  reject("operator {} is not one that ncclRedOpCreatePreMulSum made for this communicator", +op);
}

}  // namespace

stretto_type translate(ncclDataType_t type) { return row_of(type).code; }

ncclRedOp_t Operators::add(const void* weight, ncclDataType_t type,
                           ncclScalarResidence_t residence) {
  const TypeRow& row = row_of(type);
  if (weight == nullptr) reject("the scalar is null");
  stretto_operator op = stretto_builtin(STRETTO_WEIGHTED_SUM_AT);
  if (residence == ncclScalarDevice) {
    op.context = const_cast<void*>(weight);
  } else if (residence == ncclScalarHostImmediate) {
    const detail::DefaultFloatMode mode;  // or a subnormal weight might be flushed
    op.op = STRETTO_WEIGHTED_SUM;
    op.factor = row.read_weight(weight);
  } else {
    reject("residence {} is not an ncclScalarResidence_t", +residence);
  }
  const std::scoped_lock lock(mutex_);
  while (true) {
    const auto [entry, is_new] = made_.try_emplace(new_operator_number(), WeightedSum{op, type});
    if (is_new) return entry->first;
  }
}

void Operators::remove(ncclRedOp_t op) {
  const std::scoped_lock lock(mutex_);
  if (made_.erase(op) == 0) reject_unknown(op);
}

stretto_operator Operators::find(ncclRedOp_t op, ncclDataType_t type) {
  static constexpr std::array<stretto_op, ncclNumOps> built_in{
      STRETTO_SUM, STRETTO_PRODUCT, STRETTO_MAX, STRETTO_MIN, STRETTO_AVERAGE};
  if (op >= 0 && op < ncclNumOps) return stretto_builtin(built_in[op]);
  const std::scoped_lock lock(mutex_);
  const auto found = made_.find(op);
  if (found == made_.end()) reject_unknown(op);
  if (found->second.type != type)
    reject("operator {} was made for type {}, not {}", +op, +found->second.type, +type);
  return found->second.op;
}

}  // namespace stretto::nccl
