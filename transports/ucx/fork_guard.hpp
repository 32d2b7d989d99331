#pragma once

namespace stretto::detail {

/// Makes a forked child close the sockets that a worker's event descriptor watches. Otherwise they
/// stay open when the parent dies, and only a lifeline shows that, later and to fewer peers.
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
