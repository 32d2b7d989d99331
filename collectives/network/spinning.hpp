#pragma once

namespace stretto::detail {

/// Decides whether a waiting thread spins before it yields or sleeps.
///
/// On a busy machine the kernel may put two ranks on one core, where a spin only keeps the other
/// from running. So after a few spins in vain the thread spins only now and then, until one pays.
class Spinning {
 public:
  /// Asked once for each stall.
  bool is_worth_a_try() { return in_vain_ < most_in_vain || ++stalls_ % stalls_between_tries == 0; }
  void note_spin(bool has_paid) { in_vain_ = has_paid ? 0 : in_vain_ + (in_vain_ < most_in_vain); }

 private:
  static constexpr unsigned most_in_vain = 4;
  static constexpr unsigned stalls_between_tries = 16;

  unsigned in_vain_ = 0;
  unsigned stalls_ = 0;
};

}  // namespace stretto::detail
