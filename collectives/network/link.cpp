#include "collectives/network/link.hpp"

#include <utility>

#include "support/per_thread.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

std::string& last_cause() { return per_thread<std::string, Link>(); }

void explain(const char* cause) noexcept try {
  last_cause() = cause;
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the failure then has no cause
}

}  // namespace

Link::Link(const stretto_transport& table, const stretto_host& host, const stretto_roster& roster,
           int first_peer)
    : table_(table), first_peer_(first_peer), host_(host) {
  host_.explain = explain;
  if (table.open(&host_, &roster, &endpoint_) != STRETTO_DONE) {
    throw Error(ErrorCode::unavailable, explanation());
  }
}

std::string Link::explanation() const {
  const std::string cause = std::exchange(last_cause(), {});
  return fmt::format("transport {}: {}", table_.name, cause.empty() ? "no cause given" : cause);
}

}  // namespace stretto::detail
