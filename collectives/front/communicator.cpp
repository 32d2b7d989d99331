#include "stretto/communicator.hpp"

#include <sys/mman.h>

#include "collectives/communicator/creation.hpp"
#include "collectives/front/access.hpp"

namespace stretto {

using detail::group_of;

Communicator::Communicator(const Bootstrap& bootstrap, const Options& options)
    : Communicator(detail::start_group(bootstrap, options)) {}

Communicator::Communicator(std::shared_ptr<detail::Group> group)
    : group_(std::move(group)), rank_(group_->members().rank()), size_(group_->members().size()) {}

void Communicator::run(const detail::Call& call) {
  if (detail::kind_of(call.kind).has(detail::Kind::collective)) {
    group_of(group_).run_collective(call);
  } else {
    group_of(group_).run_other(call);
  }
}

Status Communicator::run_with_status(const detail::Call& call) {
  return group_of(group_).run_other(call);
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
  if (link->table().allocate == nullptr || link->table().release == nullptr) {
    return {detail::map_private_pages(bytes), [bytes](void* pages) { munmap(pages, bytes); }};
  }
  void* memory = link->table().allocate(link->endpoint(), bytes);
  if (memory == nullptr) detail::raise(ErrorCode::system, "allocate: {}", link->explanation());
  return {memory, [link, bytes, birthplace = detail::Birthplace()](void* released) {
            if (birthplace.allows_teardown())
              link->table().release(link->endpoint(), released, bytes);
          }};
}

std::optional<Communicator> Communicator::split(int color, int key) {
  std::shared_ptr<detail::Group> part = detail::split_group(group_of(group_), color, key);
  if (part == nullptr) return std::nullopt;
  return Communicator(std::move(part));
}

Communicator Communicator::split_by_host() {
  return split(group_of(group_).selector().placement().host_of(rank_)).value();
}

Communicator Communicator::duplicate() { return split(0).value(); }

void Communicator::set_timeout(std::chrono::duration<double> timeout) {
  group_of(group_).set_timeout(detail::timeout_of({.timeout = timeout}));
}

void Communicator::abort(std::string_view reason) noexcept {
  if (group_ != nullptr) group_->abort(reason);
}

Communicator Communicator::shrink() { return Communicator(detail::shrink_group(group_of(group_))); }

bool Communicator::is_majority() const { return group_of(group_).members().is_majority(); }

std::string_view Communicator::transport() const { return group_of(group_).selector().transport(); }

std::string_view Communicator::last_algorithm() const { return group_of(group_).last_algorithm(); }

namespace detail {

Request NonBlocking::run(const Call& call) {
  Group& group = group_of(*group_);
  const bool has_additions = additions_.wire || additions_.stream != nullptr;
  Operation* operation = has_additions ? group.start(adapt(call)) : group.start(call);
  return operation != nullptr ? Request(*group_, operation) : Request();
}

PersistentRequest Persistent::run(const Call& call) {
  return PersistentRequest({*group_, &group_of(*group_).create(adapt(call))});
}

Status Blocking::run_with_status(const Call& call) {
  Group& group = group_of(*group_);
  if (!kind_of(call.kind).has(Kind::collective)) return group.run_other(adapt(call));
  group.run_collective(adapt(call));
  return {};
}

}  // namespace detail
}  // namespace stretto
