// Waits for several requests.
#include "collectives/communicator/group.hpp"
#include "stretto/request.hpp"

namespace stretto::detail {

/// The requests that wait_any has yet to report.
class Requests::Unreported final : public Rivals {
 public:
  explicit Unreported(const Requests& requests) : requests_(requests) {}

  [[nodiscard]] std::optional<std::size_t> first() const {
    return find([](const Request& /*request*/) { return true; });
  }
  [[nodiscard]] std::optional<std::size_t> first_finished() const { return find(is_finished); }

  std::size_t report(std::size_t index) const {
    Request& request = *requests_.at(index);
    if (request.operation_ != nullptr) {
      request.operation_->is_reported = true;
    } else {
      alignas(Group) static char mark;  // see is_reported
      request.group_ = {std::shared_ptr<void>(), reinterpret_cast<Group*>(&mark)};
    }
    return index;
  }

  bool has_finished() override { return first_finished().has_value(); }

  void test() override {
    static_cast<void>(find([](Request& request) {
      if (!is_finished(request))
        std::shared_ptr(request.group_)->lifecycle().poll(*request.operation_);
      return false;
    }));
  }

 private:
  /// One that finished as it started has no operation, and no use for a group but to mark this.
  static bool is_reported(const Request& request) {
    return request.operation_ != nullptr ? request.operation_->is_reported
                                         : request.group_ != nullptr;
  }

  static bool is_finished(const Request& request) {
    return request.operation_ == nullptr ||
           request.operation_->state.load(std::memory_order_acquire) == Operation::State::finished;
  }

  template <class Predicate>
  [[nodiscard]] std::optional<std::size_t> find(Predicate is_wanted) const {
    for (std::size_t index = 0; index < requests_.count_; ++index) {
      Request* request = requests_.at(index);
      if (request != nullptr && !is_reported(*request) && is_wanted(*request)) return index;
    }
    return std::nullopt;
  }

  const Requests& requests_;
};

void Requests::wait_for_all() const {
  std::exception_ptr first_failure;
  for (std::size_t index = 0; index < count_; ++index) {
    try {
      if (Request* request = at(index)) request->wait();
    } catch (...) {
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  if (first_failure) std::rethrow_exception(first_failure);
}

std::optional<std::size_t> Requests::wait_for_any() const {
  Unreported unreported(*this);
  while (const std::optional<std::size_t> first = unreported.first()) {
    if (const auto finished = unreported.first_finished()) return unreported.report(*finished);
    const Request& request = *at(*first);
    request.group_->check_process();
    if (std::shared_ptr(request.group_)
            ->lifecycle()
            .wait_for_either(*request.operation_, unreported))
      return unreported.report(*first);
  }
  return std::nullopt;
}

}  // namespace stretto::detail
