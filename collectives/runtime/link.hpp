#pragma once

#include <string>

#include "stretto/transport.h"

namespace stretto::detail {

class CardDriver;
class Fabric;

/// An open endpoint of one transport. Buffers from `allocate` keep it after its fabric has gone.
class Link {
 public:
  /// A `solo` link holds this rank alone, as its rank 0.
  Link(Fabric& fabric, const stretto_transport& table, const stretto_roster& roster, bool solo);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { table_.close(endpoint_); }

  [[nodiscard]] const stretto_transport& table() const { return table_; }
  [[nodiscard]] void* endpoint() const { return endpoint_; }
  /// Null unless the transport is cclo.
  [[nodiscard]] CardDriver* card() const { return card_; }
  /// The endpoint's number for a rank of the fabric.
  [[nodiscard]] int address_of(int peer) const { return peer - first_peer_; }

  /// Calls an entry that the table may lack.
  template <class Function, class... Args>
  void call_optional(Function stretto_transport::* function, Args... args) const {
    if (table_.*function != nullptr) (table_.*function)(endpoint_, args...);
  }

  /// The cause of this thread's last STRETTO_FAILED, with the transport's name.
  [[nodiscard]] std::string explanation() const;

 private:
  Fabric& fabric_;
  const stretto_transport& table_;
  int first_peer_;
  stretto_host host_;
  void* endpoint_ = nullptr;
  CardDriver* card_ = nullptr;
};

}  // namespace stretto::detail
