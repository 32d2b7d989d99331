#pragma once

#include <string>

#include "stretto/transport.h"

namespace stretto::detail {

/// An open endpoint of one transport. Buffers from `allocate` keep it after its fabric has gone.
class Link {
 public:
  /// `host` lacks only `explain`. The endpoint's rank 0 is the fabric's `first_peer`.
  Link(const stretto_transport& table, const stretto_host& host, const stretto_roster& roster,
       int first_peer);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { table_.close(endpoint_); }

  [[nodiscard]] const stretto_transport& table() const { return table_; }
  [[nodiscard]] void* endpoint() const { return endpoint_; }
  /// The endpoint's number for a rank of the fabric.
  [[nodiscard]] int address_of(int peer) const { return peer - first_peer_; }
  /// Null if the transport has none of this name.
  [[nodiscard]] void* extension(const char* name) const {
    return table_.extension != nullptr ? table_.extension(endpoint_, name) : nullptr;
  }

  /// Calls an entry that the table may lack.
  template <class Function, class... Args>
  void call_optional(Function stretto_transport::* function, Args... args) const {
    if (table_.*function != nullptr) (table_.*function)(endpoint_, args...);
  }

  /// The cause of this thread's last STRETTO_FAILED, with the transport's name.
  [[nodiscard]] std::string explanation() const;

 private:
  const stretto_transport& table_;
  int first_peer_;
  stretto_host host_;
  void* endpoint_ = nullptr;
};

}  // namespace stretto::detail
