#include "transports/cclo/driver.hpp"

#include <cstring>

namespace stretto::detail::fpga {
namespace {

constexpr std::uint32_t vote_tag = Driver::frame_tag + 1;
static_assert(sizeof(Vote) <= TaggedMessages::longest_head);

}  // namespace

bool Driver::free_engine() {
  while (engine_.is_idle()) {
    if (std::optional<TaggedMessages::Message> message = messages_.finish_call())
      deliver(std::move(*message));
    const std::shared_ptr<Team> team = holder_;  // its turn may be its last
    if (team == nullptr || !team->take_turn()) return true;
    if (team->is_lending()) break;
    has_moved_ = true;
  }
  return false;
}

bool Driver::pump() {
  constexpr int most_packets = 16;  // so that a flood lets the caller look at its deadline
  for (int packets = 0; free_engine() && packets < most_packets && messages_.start_call();
       ++packets) {
    has_moved_ = true;
  }
  return std::exchange(has_moved_, false);
}

void Driver::run(const EngineCall& call, Timeout timeout) {
  await(timeout, "the engine did not become free", [&] {
    if (holder_ != nullptr && holder_->is_lending()) reject("the engine is lent to kernels");
    if (call.streams == 0) return free_engine();
    // It may wait for a peer's kernel, and so must not hold up a round that peers count on.
    pump();
    return free_engine() && (holder_ == nullptr || !holder_->is_bound());
  });
  engine_.run(call, timeout);
}

void Driver::deliver(TaggedMessages::Message message) {
  if (message.tag == frame_tag) return frames_.push_back(std::move(message));
  Vote vote{};
  if (message.tag != vote_tag || message.bytes.size() != sizeof vote) {
    raise(ErrorCode::system, "rank {} sent a damaged packet", message.peer);
  }
  std::memcpy(&vote, message.bytes.data(), sizeof vote);
  if (const auto team = teams_.find(vote.team); team != teams_.end()) {
    team->second->receive(message.peer, vote);
  }
}

std::uint64_t Driver::send(int peer, const Vote& vote) {
  return messages_.send(peer, vote_tag, std::as_bytes(std::span(&vote, 1)));
}

std::uint64_t Driver::add(std::shared_ptr<Team> team) {
  teams_.emplace(++last_team_, std::move(team));
  return last_team_;
}

void Driver::close(Team& team) {
  team.withdraw();
  if (holder_.get() == &team) {
    is_holder_closed_ = true;
    return;
  }
  std::erase_if(teams_, [&](const auto& entry) { return entry.second.get() == &team; });
}

void Driver::withdraw_teams() {
  for (const auto& [id, team] : teams_) team->withdraw();
}

bool Driver::keep_engine_for(Team& team) {
  if (holder_ == nullptr) holder_ = team.shared_from_this();
  return holder_.get() == &team;
}

void Driver::release_engine(const Team& team) {
  if (holder_.get() != &team) return;
  const std::shared_ptr<Team> released = std::move(holder_);
  if (std::exchange(is_holder_closed_, false)) close(*released);
}

}  // namespace stretto::detail::fpga
