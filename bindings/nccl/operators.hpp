// NCCL's types and operators, in Stretto's terms.
#pragma once

#include <map>
#include <mutex>

#include "bindings/nccl/api.hpp"
#include "stretto/stretto.h"

namespace stretto::nccl {

stretto_type translate(ncclDataType_t type);

/// One communicator's operators: the built-in ones, and the weighted sums that were made for it.
class Operators {
 public:
  ncclRedOp_t add(const void* weight, ncclDataType_t type, ncclScalarResidence_t residence);
  void remove(ncclRedOp_t op);
  [[nodiscard]] stretto_operator find(ncclRedOp_t op, ncclDataType_t type);

 private:
  struct WeightedSum {
    stretto_operator op;
    ncclDataType_t type;
  };

  std::mutex mutex_;
  std::map<ncclRedOp_t, WeightedSum> made_;
};

}  // namespace stretto::nccl
