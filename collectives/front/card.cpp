#include "collectives/engines/card_engine.hpp"
#include "collectives/front/access.hpp"
#include "stretto/cclo.hpp"
#include "support/exceptions.hpp"

namespace stretto::cclo {
namespace {

using detail::reject;

detail::Group& group_behind(const Communicator& comm) {
  detail::Group* group = detail::Access::group(comm);
  if (group == nullptr) reject("the communicator has been moved from");
  group->check_process();
  return *group;
}

detail::CardDriver& driver_behind(const Communicator& comm) {
  detail::CardDriver* card = detail::card_of(group_behind(comm).fabric());
  if (card == nullptr) {
    detail::raise(ErrorCode::unavailable, "a communicator on {} has no card: that needs cclo",
                  comm.transport());
  }
  return *card;
}

detail::CardSlice words_on_own_card(const Communicator& comm, const void* data, std::size_t bytes) {
  if (bytes % word_bytes != 0)
    reject("a stream takes whole words of {} bytes, not {} bytes", word_bytes, bytes);
  detail::CardSlice slice = detail::find_on_card(data, bytes);
  if (!slice || !driver_behind(comm).holds(*slice.memory)) reject("the buffer is on another card");
  return slice;
}

}  // namespace

Card::Card(Communicator& comm) : comm_(comm) { driver_behind(comm); }

std::shared_ptr<void> Card::allocate_bytes(std::size_t count, std::size_t element_bytes,
                                           std::uint64_t& address) {
  if (count > PTRDIFF_MAX / element_bytes) reject("allocate: a count of {} is too large", count);
  std::shared_ptr<detail::CardMemory> memory = driver_behind(comm_).allocate(count * element_bytes);
  address = memory->address();
  return detail::give_shadow(std::move(memory), count * element_bytes);
}

void Card::put_bytes(const void* data, std::size_t bytes, int peer, int stream) {
  const detail::Group& group = group_behind(comm_);
  if (peer < 0 || peer >= comm_.size()) {
    reject("stream_put: peer {} is not one of the {} ranks", peer, comm_.size());
  }
  if (stream < 0 || stream >= static_cast<int>(stream_count)) {
    reject("stream_put: stream {} is not from 0 to {}", stream, stream_count - 1);
  }
  if (bytes == 0) return;
  driver_behind(comm_).put(words_on_own_card(comm_, data, bytes), bytes, group.members()[peer].peer,
                           stream, group.timeout().seconds());
}

void Card::pull_bytes(const void* data, std::size_t bytes) {
  if (bytes == 0) return;
  driver_behind(comm_).pull(words_on_own_card(comm_, data, bytes), bytes,
                            group_behind(comm_).timeout().seconds());
}

void Card::lend(const std::function<void(const Loan&)>& kernels) {
  const detail::Group& group = group_behind(comm_);
  detail::CardDriver& driver = driver_behind(comm_);
  const detail::TeamEngine* engine = group.selector().team();
  const bool is_on_card = engine != nullptr && &engine->link() == group.fabric().remote();
  void* team = is_on_card ? engine->team() : nullptr;
  if (team == nullptr && comm_.size() > 1) {
    reject("lend: the communicator runs no collectives on the engine");
  }
  comm_.barrier();  // it names a rank that is late, which the engines' vote cannot
  std::optional<Loan> loan;
  try {
    loan = driver.lend(team, group.timeout().seconds());
    kernels(*loan);
  } catch (...) {
    const Error error = detail::as_error(std::current_exception());
    const bool is_refused_by_all = !loan && error.code() == ErrorCode::invalid_argument;
    if (!is_refused_by_all) comm_.abort(error.what());
    if (loan) driver.take_back(false);
    throw;
  }
  driver.take_back(true);
}

Ports Card::simulated_ports() {
  return driver_behind(comm_).simulated_ports(group_behind(comm_).timeout().seconds());
}

}  // namespace stretto::cclo
