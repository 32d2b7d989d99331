#pragma once

namespace stretto::detail {

/// Makes a forked child let go of the sockets under a worker's event descriptor. Otherwise they
/// stay open when the parent dies, and its peers see nothing.
class ForkGuard {
 public:
  explicit ForkGuard(int event_descriptor);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

 private:
  int event_descriptor_;
};

}  // namespace stretto::detail
