// A *parcel* is a buffer that carries one eager message, and that the receiver then keeps for a
// message of its own. Ranks that answer each other so write to lines that they have just read and
// still hold, which halves the traffic between their caches. A rank that has none uses the cell.
#pragma once

#include <vector>

#include "support/raise.hpp"
#include "transports/shared/control.hpp"

namespace stretto::detail {

/// What travels through the inbox.
struct ParcelSlip {
  static constexpr Address unit = 4 * kib;

  std::uint64_t place : 48;  // in units
  std::uint64_t bytes : 16;
};

class Parcels {
 public:
  /// A shorter message gains less than the slip costs.
  static constexpr std::size_t least_bytes = kib;

  Parcels(SharedMemory& memory, int ranks) : memory_(memory) { held_.reserve(made_each * ranks); }

  /// The one that came last, or nothing.
  SharedRange take() {
    if (held_.empty()) return made_ < made_each ? make() : SharedRange{};
    const SharedRange parcel = held_.back();
    held_.pop_back();
    return parcel;
  }

  void keep(const SharedRange& parcel) {
    if (held_.size() < held_.capacity()) held_.push_back(parcel);
  }

  [[nodiscard]] SharedRange open(ParcelSlip slip) const {
    if (slip.bytes > inbox_payload_bytes) raise(ErrorCode::system, "a peer sent a damaged parcel");
    const Address address = slip.place * ParcelSlip::unit;
    return {address, memory_.map(address, inbox_payload_bytes)};
  }

 private:
  /// Enough for a rank that sends to both neighbours before it receives.
  static constexpr std::size_t made_each = 2;

  SharedRange make() try {
    ++made_;
    return memory_.allocate(inbox_payload_bytes);
  } catch (const std::exception&) {
    return {};
  }

  SharedMemory& memory_;
  std::size_t made_ = 0;
  std::vector<SharedRange> held_;
};

}  // namespace stretto::detail
