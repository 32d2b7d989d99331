#include "stretto/communicator.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "collectives/front/access.hpp"
#include "collectives/runtime/start_up.hpp"

namespace stretto {

using detail::group_of;

Communicator::Communicator(const Bootstrap& bootstrap, const Options& options)
    : Communicator(detail::start_group(bootstrap, options)) {}

Communicator::Communicator(std::shared_ptr<detail::Group> group)
    : group_(std::move(group)), rank_(group_->rank()), size_(group_->size()) {}

void Communicator::run(const detail::Call& call) {
  if (detail::is_collective(call)) {
    group_of(group_).run_collective(call);
  } else {
    group_of(group_).run_message(call);
  }
}

Status Communicator::run_with_status(const detail::Call& call) {
  return group_of(group_).run_message(call);
}

std::optional<Status> Communicator::find_message(int peer, int tag, std::size_t element_bytes,
                                                 bool wait) {
  const detail::Extras extras{.source = peer, .source_tag = tag};
  return group_of(group_).probe({.kind = static_cast<std::uint8_t>(detail::Verb::probe),
                                 .element_bytes = static_cast<std::uint32_t>(element_bytes),
                                 .extras = &extras},
                                wait);
}

std::shared_ptr<void> Communicator::allocate_bytes(std::size_t count, std::size_t element_bytes) {
  const detail::Group& group = group_of(group_);
  group.check_process();
  if (count == 0) return nullptr;
  if (count > PTRDIFF_MAX / element_bytes) detail::reject("allocate: count {} is too large", count);
  const std::size_t bytes = count * element_bytes;
  const std::shared_ptr<detail::Link>& link = group.fabric().local();
  void* memory = link->table().allocate(link->endpoint(), bytes);
  if (memory == nullptr) detail::raise(ErrorCode::system, "allocate: {}", link->explanation());
  return {memory, [link, bytes, birthplace = detail::Birthplace()](void* released) {
            if (birthplace.is_here()) link->table().release(link->endpoint(), released, bytes);
          }};
}

std::optional<Communicator> Communicator::split(int color, int key) {
  struct Entry {
    int color;
    int key;
    int old_rank;
    detail::Member member;
  };
  const std::shared_ptr<detail::Group> child = group_of(group_).make_sibling();
  const std::array<Entry, 1> mine{{{color, key, rank_, child->self()}}};
  std::vector<Entry> entries(size_);
  all_gather(mine, entries);
  if (color < 0) return std::nullopt;

  std::erase_if(entries, [color](const Entry& entry) { return entry.color != color; });
  std::stable_sort(entries.begin(), entries.end(),
                   [](const Entry& a, const Entry& b) { return a.key < b.key; });
  std::vector<detail::Member> members;
  int new_rank = 0;
  for (const Entry& entry : entries) {
    if (entry.old_rank == rank_) new_rank = static_cast<int>(members.size());
    members.push_back(entry.member);
  }
  child->connect(std::move(members), new_rank);
  return Communicator(child);
}

Communicator Communicator::split_by_host() {
  return split(group_of(group_).placement().host_of(rank_)).value();
}

Communicator Communicator::duplicate() { return split(0).value(); }

void Communicator::set_timeout(std::chrono::duration<double> timeout) {
  group_of(group_).set_timeout(detail::timeout_of({.timeout = timeout}));
}

void Communicator::abort(std::string_view reason) noexcept {
  if (group_ != nullptr) group_->abort(reason);
}

Communicator Communicator::shrink() { return Communicator(group_of(group_).shrink()); }

std::string_view Communicator::transport() const { return group_of(group_).transport(); }

std::string_view Communicator::last_algorithm() const { return group_of(group_).last_algorithm(); }

namespace detail {

Request NonBlocking::run(const Call& call) {
  return {*group_, group_of(*group_).create(adapt(call), true)};
}

PersistentRequest Persistent::run(const Call& call) {
  return PersistentRequest({*group_, group_of(*group_).create(adapt(call), false)});
}

Status Blocking::run_with_status(const Call& call) { return group_of(*group_).run(adapt(call)); }

}  // namespace detail
}  // namespace stretto
