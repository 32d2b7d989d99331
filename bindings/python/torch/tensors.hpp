// Tensors of any stride and dtype, as the library's buffers.
#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <vector>

#include "errors.hpp"

namespace stretto::pytorch {

using Tensors = std::vector<at::Tensor>;

inline stretto_datatype type_of(at::ScalarType dtype) {
  switch (dtype) {
    case at::kChar: return STRETTO_I8;
    case at::kByte: return STRETTO_U8;
    case at::kShort: return STRETTO_I16;
    case at::kUInt16: return STRETTO_U16;
    case at::kInt: return STRETTO_I32;
    case at::kUInt32: return STRETTO_U32;
    case at::kLong: return STRETTO_I64;
    case at::kUInt64: return STRETTO_U64;
    case at::kBool: return STRETTO_BOOL;
    case at::kFloat8_e4m3fn: return STRETTO_F8_E4M3;
    case at::kFloat8_e5m2: return STRETTO_F8_E5M2;
    case at::kHalf: return STRETTO_F16;
    case at::kBFloat16: return STRETTO_BF16;
    case at::kFloat: return STRETTO_F32;
    case at::kDouble: return STRETTO_F64;
    default: return STRETTO_BYTES(c10::elementSize(dtype));
  }
}

/// Other 8-bit floats than the library's are reduced as f32, and then rounded once.
inline bool is_widened(at::ScalarType dtype) {
  return c10::isFloat8Type(dtype) && type_of(dtype) == STRETTO_BYTES(1);
}

inline const c10d::NCCLPreMulSumSupplement& factor_of(const c10d::ReduceOp& op) {
  TORCH_CHECK_VALUE(op.op_ == c10d::ReduceOp::PREMUL_SUM && op.supplement_,
                    "stretto: unknown ReduceOp");
  return static_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
}

/// The factor of a PREMUL_SUM, if the GPU can read it where it is. The host must read any other.
inline at::Tensor weight_on_gpu(const c10d::ReduceOp& op, at::TensorList results) {
  if (op.op_ != c10d::ReduceOp::PREMUL_SUM) return {};
  const at::Tensor& weight = factor_of(op).tensor_factor;
  if (!weight.defined() || weight.is_cpu() || weight.is_complex() || weight.is_neg() ||
      weight.numel() != 1 || is_widened(weight.scalar_type())) {
    return {};
  }
  const bool fits = std::ranges::all_of(results, [&](const at::Tensor& result) {
    return result.device() == weight.device() && result.scalar_type() == weight.scalar_type();
  });
  return fits ? weight : at::Tensor();
}

inline stretto_operator operator_of(const c10d::ReduceOp& op, at::TensorList results) {
  switch (op.op_) {
    case c10d::ReduceOp::SUM: return stretto_builtin(STRETTO_SUM);
    case c10d::ReduceOp::AVG: return stretto_builtin(STRETTO_AVERAGE);
    case c10d::ReduceOp::PRODUCT: return stretto_builtin(STRETTO_PRODUCT);
    case c10d::ReduceOp::MIN: return stretto_builtin(STRETTO_MIN);
    case c10d::ReduceOp::MAX: return stretto_builtin(STRETTO_MAX);
    case c10d::ReduceOp::BAND: return stretto_builtin(STRETTO_BIT_AND);
    case c10d::ReduceOp::BOR: return stretto_builtin(STRETTO_BIT_OR);
    case c10d::ReduceOp::BXOR: return stretto_builtin(STRETTO_BIT_XOR);
    default: break;
  }
  if (const at::Tensor weight = weight_on_gpu(op, results); weight.defined()) {
    return {STRETTO_WEIGHTED_SUM_AT, 1, nullptr, const_cast<void*>(weight.const_data_ptr())};
  }
  const auto& given = factor_of(op);
  return {STRETTO_WEIGHTED_SUM,
          given.tensor_factor.defined() ? given.tensor_factor.item<double>() : given.double_factor,
          nullptr, nullptr};
}

/// The elements of some tensors, end to end and in order. It is their own memory where that will
/// do, and otherwise a copy.
class Flat {
 public:
  enum class Use : std::uint8_t { read, write, both };

  /// While it lives, this thread's Flats are copies on a GPU.
  struct CopiesOn {
    explicit CopiesOn(c10::Device gpu) { gpu_for_copies_ = gpu; }
    CopiesOn(const CopiesOn&) = delete;
    CopiesOn& operator=(const CopiesOn&) = delete;
    ~CopiesOn() { gpu_for_copies_.reset(); }
  };

  /// `op` is given for an operand or a result of a reduction.
  Flat(at::TensorList tensors, Use use, const stretto_operator* op = nullptr) : tensors_(tensors) {
    if (tensors.empty()) return;
    const at::Tensor& first = tensors.front();
    const bool widens = op != nullptr && is_widened(first.scalar_type());
    const at::ScalarType dtype = widens ? at::kFloat : first.scalar_type();
    parts_ = op != nullptr && first.is_complex() ? 2 : 1;
    TORCH_CHECK_VALUE(parts_ == 1 || op->op == STRETTO_SUM || op->op == STRETTO_AVERAGE ||
                          op->op == STRETTO_WEIGHTED_SUM,
                      "stretto: complex tensors have only SUM, AVG and PREMUL_SUM");
    type_ = type_of(parts_ == 2 ? c10::toRealValueType(dtype) : dtype);
    is_copy_ = gpu_for_copies_ || tensors.size() > 1 || widens || !first.is_contiguous() ||
               first.is_conj() || first.is_neg();
    if (!is_copy_) {
      flat_ = first;
      return;
    }
    std::int64_t total = 0;
    for (const at::Tensor& tensor : tensors) total += tensor.numel();
    flat_ = at::empty(
        {total}, first.options().dtype(dtype).device(gpu_for_copies_.value_or(first.device())));
    if (use != Use::write)
      for_each_part([](const at::Tensor& own, const at::Tensor& part) { part.copy_(own); });
  }

  [[nodiscard]] const void* data() const {
    return flat_.defined() ? flat_.const_data_ptr() : nullptr;
  }
  [[nodiscard]] void* target() const {
    return flat_.defined() ? flat_.mutable_data_ptr() : nullptr;
  }
  [[nodiscard]] std::size_t count() const { return flat_.numel() * parts_; }
  [[nodiscard]] bool is_copy() const { return is_copy_; }
  [[nodiscard]] stretto_datatype type() const { return type_; }

  /// The length of each tensor.
  [[nodiscard]] std::vector<std::size_t> counts() const {
    std::vector<std::size_t> lengths;
    lengths.reserve(tensors_.size());
    for (const at::Tensor& tensor : tensors_) lengths.push_back(tensor.numel() * parts_);
    return lengths;
  }

  /// Puts a result into the tensors.
  void store() const {
    if (!is_copy_) return;
    for_each_part([](at::Tensor own, at::Tensor part) {
      // Along an expanded axis all elements are one in memory, which takes the first value.
      for (std::int64_t axis = 0; axis < own.dim(); ++axis) {
        if (own.stride(axis) != 0 || own.size(axis) < 2) continue;
        own = own.narrow(axis, 0, 1);
        part = part.narrow(axis, 0, 1);
      }
      own.copy_(part);
    });
  }

 private:
  template <class Function>
  void for_each_part(Function function) const {
    std::int64_t offset = 0;
    for (const at::Tensor& tensor : tensors_) {
      function(tensor, flat_.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
      offset += tensor.numel();
    }
  }

  static inline thread_local std::optional<c10::Device> gpu_for_copies_;
  at::TensorList tensors_;
  at::Tensor flat_;
  stretto_datatype type_ = STRETTO_U8;
  std::size_t parts_ = 1;
  bool is_copy_ = false;
};

}  // namespace stretto::pytorch
