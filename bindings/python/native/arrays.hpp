#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "calls.hpp"

namespace stretto::python {

/// stretto.ExactAccumulators.
struct ExactAccumulators {
  std::vector<stretto_exact_accumulator> sums;
};

/// The memory of a NumPy array, a DLPack tensor or any other buffer, which is never copied.
class Array {
 public:
  enum class Use : std::uint8_t { read, write };

  /// One that this rank does not use.
  Array() = default;

  /// With `keeps_own_order`, the array's owner is asked not to order it with any GPU stream, which
  /// would stop a capture.
  Array(nb::handle given, const char* name, Use use, bool keeps_own_order = false) : name_(name) {
    const nb::object object = keeps_own_order ? unordered(given) : nb::borrow(given);
    if (nb::ndarray<> writable; use == Use::write && nb::try_cast(object, writable, false)) {
      view_ = nb::ndarray<nb::ro>(writable);
    } else if (object.is_none() || !nb::try_cast(object, view_, false)) {
      if (view_accumulators(object)) return;
      throw nb::type_error(
          fmt::format("{} must be an array of numbers, not {}", name, nb::inst_name(given).c_str())
              .c_str());
    } else if (use == Use::write) {
      reject("{} is read-only", name);
    }
    if (!view_.is_valid()) throw nb::type_error(fmt::format("{} is None", name).c_str());

    constexpr std::array<int, 6> places{nb::device::cpu::value,  nb::device::cuda_host::value,
                                        nb::device::cuda::value, nb::device::cuda_managed::value,
                                        nb::device::rocm::value, nb::device::rocm_host::value};
    if (std::find(places.begin(), places.end(), view_.device_type()) == places.end()) {
      reject("{} is neither in host memory nor on a CUDA or ROCm device", name);
    }
    std::int64_t stride = 1;
    for (std::size_t axis = view_.ndim(); axis-- > 0 && view_.size() != 0;) {
      if (view_.shape(axis) != 1 && view_.stride(axis) != stride) {
        reject("{} is not C-contiguous", name);
      }
      stride *= static_cast<std::int64_t>(view_.shape(axis));
    }
  }

  [[nodiscard]] bool is_used() const { return view_.is_valid(); }
  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] void* data() const { return const_cast<void*>(view_.data()); }
  [[nodiscard]] std::size_t size() const { return is_used() ? view_.size() : 0; }
  [[nodiscard]] nb::dlpack::dtype dtype() const { return view_.dtype(); }
  [[nodiscard]] bool is_on_gpu() const {
    return is_used() && (view_.device_type() == nb::device::cuda::value ||
                         view_.device_type() == nb::device::rocm::value);
  }
  [[nodiscard]] bool is_complex() const { return is(nb::dlpack::dtype_code::Complex); }

  /// With `parts` of 2, the type of a complex number's halves.
  [[nodiscard]] stretto_datatype type(unsigned parts = 1) const {
    using Code = nb::dlpack::dtype_code;
    if (dtype() == accumulator_dtype) return STRETTO_EXACT_ACCUMULATOR;
    const unsigned bits = dtype().bits * dtype().lanes / parts;
    if (bits % 8 != 0) reject("the elements of {} are not whole bytes", name_);
    if (dtype().lanes == 1 && std::has_single_bit(bits) && bits <= 64) {
      const int width = std::countr_zero(bits / 8);
      if (is(Code::Int)) return STRETTO_I8 + 2 * width;
      if (is(Code::UInt)) return STRETTO_U8 + 2 * width;
      if (is(Code::Bool) && bits == 8) return STRETTO_BOOL;
      if (is(Code::Float8_E4M3FN) && bits == 8) return STRETTO_F8_E4M3;
      if (is(Code::Float8_E5M2) && bits == 8) return STRETTO_F8_E5M2;
      if (is(Code::Bfloat) && bits == 16) return STRETTO_BF16;
      if ((is(Code::Float) || parts == 2) && bits > 8) {
        return bits == 16 ? STRETTO_F16 : bits == 32 ? STRETTO_F32 : STRETTO_F64;
      }
    }
    return STRETTO_BYTES(bits / 8);
  }

 private:
  static constexpr nb::dlpack::dtype accumulator_dtype{
      static_cast<std::uint8_t>(nb::dlpack::dtype_code::Int), 64, STRETTO_EXACT_WORDS};

  /// False if the object holds none.
  bool view_accumulators(nb::handle object) {
    const auto view = [&](stretto_exact_accumulator* sums, std::size_t count) {
      view_ =
          nb::ndarray<nb::ro>(sums, {count}, object, {}, accumulator_dtype, nb::device::cpu::value);
    };
    if (nb::isinstance<stretto_exact_accumulator>(object)) {
      view(&nb::cast<stretto_exact_accumulator&>(object), 1);
    } else if (nb::isinstance<ExactAccumulators>(object)) {
      auto& sums = nb::cast<ExactAccumulators&>(object).sums;
      view(sums.data(), sums.size());
    }
    return view_.is_valid();
  }

  static nb::object unordered(nb::handle given) {
    if (!nb::hasattr(given, "__dlpack_device__")) return nb::borrow(given);
    const int place = nb::cast<int>(nb::int_(given.attr("__dlpack_device__")()[0]));
    if (place != nb::device::cuda::value && place != nb::device::rocm::value)
      return nb::borrow(given);
    return given.attr("__dlpack__")(nb::arg("stream") = -1);
  }

  [[nodiscard]] bool is(nb::dlpack::dtype_code code) const {
    return dtype().code == static_cast<std::uint8_t>(code);
  }

  nb::ndarray<nb::ro> view_;
  const char* name_ = "";
};

/// stretto.Operator.
struct Operator {
  stretto_operator raw;
  Array weight = {};  // that `raw` points to, if it does
};

/// What a call reads or writes.
struct Buffers {
  Array in;
  Array out;
  Array weight;
};

}  // namespace stretto::python
