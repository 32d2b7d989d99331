#pragma once

#include <memory>

#include "collectives/network/fabric.hpp"
#include "collectives/setup/agreement.hpp"

namespace stretto::detail {

struct StartUp {
  std::shared_ptr<const Settings> settings;
  std::shared_ptr<Fabric> fabric;
};

/// Checks that the ranks' settings agree, and finds or opens a fabric that joins them.
StartUp start_up(Agreement& agreement, const Options& options);

}  // namespace stretto::detail
