#include "collectives/runtime/link.hpp"

#include <bit>
#include <utility>

#include "collectives/runtime/fabric.hpp"
#include "collectives/runtime/modules.hpp"
#include "support/per_thread.hpp"

namespace stretto::detail {
namespace {

std::string& last_cause() { return per_thread<std::string, Link>(); }

}  // namespace

Link::Link(Fabric& fabric, const stretto_transport& table, const stretto_roster& roster, bool solo)
    : fabric_(fabric), table_(table), first_peer_(solo ? fabric.rank() : 0) {
  host_ = {this,
           [](void* context, int peer, const stretto_envelope* envelope, const void* data,
              std::size_t bytes, void* offer) {
             const Link& link = *static_cast<Link*>(context);
             link.fabric_.arrived({nullptr, std::bit_cast<Envelope>(*envelope),
                                   peer + link.first_peer_, bytes, data, offer});
           },
           [](void* context, void* transfer) {
             static_cast<Link*>(context)->fabric_.completed(*static_cast<Transfer*>(transfer));
           },
           [](void* context, int peer, int has_died, const char* cause) {
             const Link& link = *static_cast<Link*>(context);
             link.fabric_.lost(peer + link.first_peer_, has_died != 0, cause);
           },
           [](const char* cause) { last_cause() = cause; }};
  if (table.open(&host_, &roster, &endpoint_) != STRETTO_DONE) {
    throw Error(ErrorCode::unavailable, explanation());
  }
  card_ = card_driver_of(table, endpoint_);
}

std::string Link::explanation() const {
  const std::string cause = std::exchange(last_cause(), {});
  return fmt::format("transport {}: {}", table_.name, cause.empty() ? "no cause given" : cause);
}

}  // namespace stretto::detail
