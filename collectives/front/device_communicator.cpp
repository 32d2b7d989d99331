#include "stretto/device_communicator.hpp"

#include "collectives/enqueued/batch.hpp"
#include "collectives/front/access.hpp"
#include "collectives/health/parentage.hpp"

namespace stretto {
namespace {

detail::Enqueuer& usable(const std::shared_ptr<detail::Enqueuer>& enqueuer) {
  if (enqueuer == nullptr) detail::reject("the communicator has been moved from");
  return *enqueuer;
}

std::shared_ptr<detail::Enqueuer> make_enqueuer(Communicator& parent, int device) {
  const auto own = std::make_shared<Communicator>(parent.duplicate());
  detail::Group& group = *detail::Access::group(*own);
  const detail::Parentage parentage(detail::Access::group(parent)->monitor(), group.monitor());
  return detail::Enqueuer::create(own, group, device);
}

}  // namespace

DeviceCommunicator::DeviceCommunicator(Communicator& comm, int device)
    : enqueuer_(make_enqueuer(comm, device)), rank_(comm.rank()), size_(comm.size()) {}

void DeviceCommunicator::check() { usable(enqueuer_).sentry().check(); }

void DeviceCommunicator::finish() { usable(enqueuer_).finish(); }

void DeviceCommunicator::set_timeout(std::chrono::duration<double> timeout) {
  usable(enqueuer_).sentry().set_timeout(detail::timeout_of({.timeout = timeout}).limit());
}

void DeviceCommunicator::abort(std::string_view reason) noexcept {
  if (enqueuer_ != nullptr) enqueuer_->abort(reason);
}

void DeviceCommunicator::abandon() noexcept {
  if (enqueuer_ != nullptr) enqueuer_->abandon();
}

std::string_view DeviceCommunicator::method() const {
  constexpr std::array names{"kernels", "streams", "host"};
  return names.at(static_cast<std::size_t>(usable(enqueuer_).method()));
}

void detail::Enqueued::run(const Call& call) {
  Call adapted = call;
  additions_.add_to(adapted);
  enqueued::submit_to(*enqueuer_, usable(*enqueuer_).accept(adapted));
}

void batch(const std::function<void()>& body) {
  detail::enqueued::begin_batch();
  try {
    body();
  } catch (...) {
    detail::enqueued::drop_batch();
    throw;
  }
  detail::enqueued::end_batch();
}

}  // namespace stretto
