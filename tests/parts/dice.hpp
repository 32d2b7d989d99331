#pragma once

#include <cstdint>

#include "tests/support/reference.hpp"

namespace test {

/// The same numbers in every run.
class Dice {
 public:
  int below(int limit) { return static_cast<int>(test::mix(++throws_) % limit); }

 private:
  std::uint64_t throws_ = 0;
};

}  // namespace test
