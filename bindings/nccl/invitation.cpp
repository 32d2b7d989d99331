#include "bindings/nccl/invitation.hpp"

#include <cstring>

#include "bindings/nccl/interfaces.hpp"
#include "support/timeout.hpp"
#include "support/variables.hpp"

namespace stretto::nccl {

static_assert(sizeof(Invitation) <= sizeof(ncclUniqueId));

Venue::Venue()
    : invitation{Invitation::current_format,
                 {detail::random_id(), detail::random_id()},
                 own_address(),
                 0},
      reservation(reserve_port(invitation.address)) {}

ncclUniqueId to_id(const Invitation& invitation) {
  ncclUniqueId id{};
  std::memcpy(&id, &invitation, sizeof invitation);
  return id;
}

Invitation from_id(const ncclUniqueId& id) {
  Invitation invitation{};
  std::memcpy(&invitation, &id, sizeof invitation);
  if (invitation.format != Invitation::current_format)
    detail::reject("the unique id is not from Stretto's ncclGetUniqueId: every rank must load it");
  return invitation;
}

Clock::duration start_up_limit() {
  const char* name = "STRETTO_TIMEOUT";
  return detail::Timeout(detail::parse_timeout(name, detail::variable(name, "600"))).limit();
}

}  // namespace stretto::nccl
