#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include "stretto/detail/call.hpp"

namespace stretto {

namespace detail {

template <class T>
concept Real = std::same_as<T, double> || std::same_as<T, float>;

template <class Range>
concept Reals = Input<const Range> && Real<Element<const Range>>;

template <class Range, class Other>
concept RealsLike = Reals<Range> && std::same_as<Element<const Range>, Element<const Other>>;

/// The terms of an exact sum: each x[i], or each x[i] * y[i].
struct Terms {
  stretto_type type = STRETTO_F64;
  bool are_products = false;
  bool may_use_gpu = false;
  const void* x = nullptr;
  std::size_t x_count = 0;
  const void* y = nullptr;
  std::size_t y_count = 0;
  void* stream = nullptr;
};

template <class Range>
Terms terms_of(const Range& x) {
  return {.type = type_code<Element<const Range>>(),
          .may_use_gpu = OnDevice<Range>,
          .x = std::data(x),
          .x_count = static_cast<std::size_t>(std::size(x))};
}

template <class X, class Y>
Terms products_of(const X& x, const Y& y) {
  Terms terms = terms_of(x);
  terms.are_products = true;
  terms.may_use_gpu |= OnDevice<Y>;
  terms.y = std::data(y);
  terms.y_count = static_cast<std::size_t>(std::size(y));
  return terms;
}

}  // namespace detail

/// A sum that is never rounded, of up to 2^63 doubles, floats, or products of two. Reductions and
/// scans take these with `sum`. One whose bytes are all zero is empty.
class STRETTO_EXPORT ExactAccumulator {
 public:
  void add(double term) noexcept;
  /// Converting it to a double would depend on the caller's floating-point mode.
  template <std::same_as<float> Float>
  void add(Float term) noexcept {
    add_float(term);
  }

  /// Terms in GPU memory are summed there, after the work on their device's default stream.
  template <detail::Reals Range>
  void add(const Range& terms) {
    add_terms(detail::terms_of(terms));
  }

  /// Adds each x[i] * y[i], unrounded.
  template <detail::Reals X, detail::RealsLike<X> Y>
  void add_products(const X& x, const Y& y) {
    add_terms(detail::products_of(x, y));
  }

  void merge(const ExactAccumulator& other) noexcept;

  /// The nearest T, and at a tie the even one.
  template <detail::Real T = double>
  [[nodiscard]] T round() const noexcept {
    T result;
    round_to(result);
    return result;
  }

 private:
  void add_float(float term) noexcept;
  void add_terms(const detail::Terms& terms);
  void round_to(double& result) const noexcept;
  void round_to(float& result) const noexcept;

  std::array<std::int64_t, STRETTO_EXACT_WORDS> words_{};
};

}  // namespace stretto
