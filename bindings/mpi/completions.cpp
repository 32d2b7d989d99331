// MPI's calls on requests, among which ours and the host's may be mixed. To the host MPI ours are
// inactive, so it passes over them and gives them the empty status that a collective has.
#include <algorithm>
#include <utility>

#include "bindings/mpi/entry.hpp"
#include "bindings/mpi/requests.hpp"
#include "support/per_thread.hpp"

namespace stretto::preload {
namespace {

bool has_lent_requests() { return lent_requests.load(std::memory_order_relaxed) != 0; }

MPI_Status* status_at(MPI_Status* statuses, int index) {
  if (statuses == MPI_STATUSES_IGNORE) return MPI_STATUS_IGNORE;
  return reinterpret_cast<MPI_Status*>(detail::offset_by(statuses, index * abi.status_bytes));
}

/// Without completing it. A handle that the host MPI refuses counts as ended, so that it says why.
bool has_host_ended(MPI_Request handle) {
  int has_ended = 0;
  return PMPI_Request_get_status(handle, &has_ended, MPI_STATUS_IGNORE) != 0 || has_ended != 0;
}

/// Whether a test completes the requests that it finds ended, or only looks at them.
enum class Effect { completes, looks };

/// An array of the program's, and which of its requests are ours and active.
class Mixture {
 public:
  Mixture(int count, MPI_Request* handles, Effect effect = Effect::completes)
      : count_(count), handles_(handles), effect_(effect), ours_(std::move(spare_list())) {
    ours_.clear();
    if (handles != nullptr) find_requests(handles, count, ours_);
    std::erase_if(ours_, [](const auto& one) { return !one.second->is_active(); });
  }
  Mixture(const Mixture&) = delete;
  Mixture& operator=(const Mixture&) = delete;
  ~Mixture() { spare_list() = std::move(ours_); }

  template <class Wait>
  int wait_all(MPI_Status* statuses, Wait wait) {
    await_ours();
    await_hosts();
    return conclude_all(wait(), statuses);
  }

  template <class Wait>
  int wait_one(Wait wait) {
    await_ours();
    if (ours_.empty()) await_hosts();
    const int result = wait();
    return ours_.empty() || result != MPI_SUCCESS ? result : conclude(ours_[0]);
  }

  template <class Test>
  int test_one(int* has_ended, Test test) {
    if (!have_ours_ended(has_ended)) return MPI_SUCCESS;
    const int result = test();
    return ours_.empty() || result != MPI_SUCCESS ? result : conclude(ours_[0]);
  }

  template <class Test>
  int test_all(int* have_ended, MPI_Status* statuses, Test test) {
    if (!have_ours_ended(have_ended)) return MPI_SUCCESS;
    const int result = test();
    return result == MPI_SUCCESS && *have_ended == 0 ? result : conclude_all(result, statuses);
  }

  template <class Test>
  int test_any(int* index, int* has_ended, MPI_Status* status, Test test) {
    advance_requests();
    const auto ended = std::ranges::find_if(ours_, &Request::has_ended, &Ours::second);
    if (ended != ours_.end()) {
      *index = ended->first;
      *has_ended = 1;
      return conclude(*ended, status);
    }
    const int result = test();
    if (result == MPI_SUCCESS && !ours_.empty() && *index == MPI_UNDEFINED) {
      if (std::exchange(*has_ended, 0) != 0) advance_host_mpi();  // it had nothing to advance for
    }
    return result;
  }

  template <class Test>
  int test_some(int* found, int* indices, MPI_Status* statuses, Test test) {
    advance_requests();
    const int result = test();
    if (ours_.empty() || (result != MPI_SUCCESS && !is_in_status(result))) return result;
    if (*found == MPI_UNDEFINED) {
      *found = 0;
      advance_host_mpi();
    }
    Errors errors{result};
    for (const Ours& one : ours_) {
      if (!one.second->has_ended()) continue;
      indices[*found] = one.first;
      errors.add(*found, conclude(one, status_at(statuses, *found)));
      ++*found;
    }
    return errors.store(statuses, *found);
  }

  /// Repeats `test` for as long as `wait`, the host's, would keep some request of ours waiting.
  template <class Test, class Wait>
  int test_or_wait(Test test, Wait wait) {
    std::optional<Stopwatch> stopwatch;
    if (!ours_.empty()) stopwatch.emplace(ours_[0].second->name, Fate::served, 0);
    std::optional<int> result;
    advance_until([&] {
      if (ours_.empty() && !has_running_requests()) return true;
      result = test();
      return result.has_value();
    });
    return result ? *result : wait();
  }

 private:
  using Ours = std::pair<int, Request*>;

  /// The codes of a call that has several statuses.
  struct Errors {
    int hosts;
    std::vector<std::pair<int, int>> ours = {};

    void add(int index, int code) {
      if (code != MPI_SUCCESS || hosts != MPI_SUCCESS) ours.emplace_back(index, code);
    }

    int store(MPI_Status* statuses, int count) const {
      if (ours.empty()) return hosts;
      const auto set = [&](int index, int code) {
        if (statuses == MPI_STATUSES_IGNORE) return;
        std::memcpy(detail::offset_by(status_at(statuses, index), abi.status_error_offset), &code,
                    sizeof code);
      };
      for (int i = 0; i < count && hosts == MPI_SUCCESS; ++i) set(i, MPI_SUCCESS);
      for (const auto& [index, code] : ours) set(index, code);
      return hosts != MPI_SUCCESS ? hosts : MPI_ERR_IN_STATUS;
    }
  };

  static std::vector<Ours>& spare_list() {
    return detail::per_thread<std::vector<Ours>, Mixture>();
  }

  static bool is_in_status(int code) {
    int error_class = 0;
    return PMPI_Error_class(code, &error_class) == MPI_SUCCESS && error_class == MPI_ERR_IN_STATUS;
  }

  void await_ours() const {
    for (const auto& [index, request] : ours_) {
      const Stopwatch stopwatch(request->name, Fate::served, 0);
      advance_until([awaited = request] { return awaited->has_ended(); });
    }
  }

  /// Until the host MPI's wait can keep no request of ours waiting.
  void await_hosts() const {
    for (int i = 0; i < count_ && handles_ != nullptr && has_running_requests(); ++i) {
      const auto handle = MPI_Request::load(MPI_Request::at(handles_, i));
      advance_until([&] { return !has_running_requests() || has_host_ended(handle); });
    }
  }

  /// If not, it sets the program's flag.
  bool have_ours_ended(int* flag) const {
    advance_requests();
    if (std::ranges::all_of(ours_, &Request::has_ended, &Ours::second)) return true;
    advance_host_mpi();
    *flag = 0;
    return false;
  }

  [[nodiscard]] int conclude(const Ours& one) const {
    if (effect_ == Effect::looks) return MPI_SUCCESS;
    return complete(*one.second, MPI_Request::at(handles_, one.first));
  }

  int conclude(const Ours& one, MPI_Status* status) const {
    int unused = 0;
    check(PMPI_Request_get_status(MPI_REQUEST_NULL, &unused, status), "MPI_Request_get_status");
    return conclude(one);
  }

  int conclude_all(int result, MPI_Status* statuses) const {
    Errors errors{result};
    for (const Ours& one : ours_) errors.add(one.first, conclude(one));
    return errors.store(statuses, count_);
  }

  int count_;
  MPI_Request* handles_;
  Effect effect_;
  std::vector<Ours> ours_;
};

/// Runs `serve` on the array.
template <class PassOn, class Serve>
[[gnu::noinline]] int on_requests(int count, MPI_Request* handles, Effect effect, PassOn pass_on,
                                  Serve serve) try {
  Mixture mixture(count, handles, effect);
  return serve(mixture, pass_on);
} catch (...) {
  return report(MPI_COMM_WORLD, current_failure());
}

/// Null unless the handle is one of ours.
Request* request_at(MPI_Request* handle) {
  if (!has_lent_requests() || handle == nullptr) return nullptr;
  auto& ours = detail::per_thread<std::vector<std::pair<int, Request*>>, Request>();
  ours.clear();
  find_requests(handle, 1, ours);
  return ours.empty() ? nullptr : ours[0].second;
}

int refuse(const Request& request, const std::string& message) {
  return report(request.comm->handle, {MPI_ERR_REQUEST, message});
}

int start_persistent(Request& request) try {
  if (request.is_active()) return refuse(request, "MPI_Start: the request is active");
  const Stopwatch stopwatch(request.name, Fate::served, 0);
  start(request);
  return MPI_SUCCESS;
} catch (...) {
  return report(request.comm->handle, current_failure(), request.name);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ON_REQUESTS(name, arguments, count, handles, effect, ...)           \
  if (!has_lent_requests()) return NEXT(name) arguments;                    \
  return on_requests(                                                       \
      count, handles, Effect::effect, [=] { return NEXT(name) arguments; }, \
      [=](Mixture& mixture, [[maybe_unused]] auto host) { return __VA_ARGS__; })

#define TESTS(any, all, some, effect)                                                              \
  ENTRY(any, (int count, MPI_Request* handles, int* index, int* flag, MPI_Status* status)) {       \
    ON_REQUESTS(any, (count, handles, index, flag, status), count, handles, effect,                \
                mixture.test_any(index, flag, status, host));                                      \
  }                                                                                                \
  ENTRY(all, (int count, MPI_Request* handles, int* flag, MPI_Status* statuses)) {                 \
    ON_REQUESTS(all, (count, handles, flag, statuses), count, handles, effect,                     \
                mixture.test_all(flag, statuses, host));                                           \
  }                                                                                                \
  ENTRY(some, (int count, MPI_Request* handles, int* found, int* indices, MPI_Status* statuses)) { \
    ON_REQUESTS(some, (count, handles, found, indices, statuses), count, handles, effect,          \
                mixture.test_some(found, indices, statuses, host));                                \
  }
// NOLINTEND(bugprone-macro-parentheses)

TESTS(MPI_Testany, MPI_Testall, MPI_Testsome, completes)
TESTS(MPI_Request_get_status_any, MPI_Request_get_status_all, MPI_Request_get_status_some, looks)

ENTRY(MPI_Test, (MPI_Request * handle, int* flag, MPI_Status* status)) {
  ON_REQUESTS(MPI_Test, (handle, flag, status), 1, handle, completes, mixture.test_one(flag, host));
}

ENTRY(MPI_Request_get_status, (MPI_Request handle, int* flag, MPI_Status* status)) {
  ON_REQUESTS(MPI_Request_get_status, (handle, flag, status), 1, &handle, looks,
              mixture.test_one(flag, host));
}

ENTRY(MPI_Wait, (MPI_Request * handle, MPI_Status* status)) {
  ON_REQUESTS(MPI_Wait, (handle, status), 1, handle, completes, mixture.wait_one(host));
}

ENTRY(MPI_Waitall, (int count, MPI_Request* handles, MPI_Status* statuses)) {
  ON_REQUESTS(MPI_Waitall, (count, handles, statuses), count, handles, completes,
              mixture.wait_all(statuses, host));
}

ENTRY(MPI_Waitany, (int count, MPI_Request* handles, int* index, MPI_Status* status)) {
  const auto test = [&](Mixture& mixture) {
    int has_ended = 0;
    const int result = mixture.test_any(index, &has_ended, status, [&] {
      return NEXT(MPI_Testany)(count, handles, index, &has_ended, status);
    });
    return result != MPI_SUCCESS || has_ended != 0 ? std::optional(result) : std::nullopt;
  };
  ON_REQUESTS(MPI_Waitany, (count, handles, index, status), count, handles, completes,
              mixture.test_or_wait([&] { return test(mixture); }, host));
}

ENTRY(MPI_Waitsome,
      (int count, MPI_Request* handles, int* found, int* indices, MPI_Status* statuses)) {
  const auto test = [&](Mixture& mixture) {
    const int result = mixture.test_some(found, indices, statuses, [&] {
      return NEXT(MPI_Testsome)(count, handles, found, indices, statuses);
    });
    return result != MPI_SUCCESS || *found != 0 ? std::optional(result) : std::nullopt;
  };
  ON_REQUESTS(MPI_Waitsome, (count, handles, found, indices, statuses), count, handles, completes,
              mixture.test_or_wait([&] { return test(mixture); }, host));
}

ENTRY(MPI_Start, (MPI_Request * handle)) {
  Request* request = request_at(handle);
  return request != nullptr ? start_persistent(*request) : NEXT(MPI_Start)(handle);
}

ENTRY(MPI_Startall, (int count, MPI_Request* handles)) {
  if (!has_lent_requests() || handles == nullptr) return NEXT(MPI_Startall)(count, handles);
  for (int i = 0; i < count; ++i) {
    MPI_Request* handle = MPI_Request::at(handles, i);
    Request* request = request_at(handle);
    const int result =
        request != nullptr ? start_persistent(*request) : NEXT(MPI_Startall)(1, handle);
    if (result != MPI_SUCCESS) return result;
  }
  return MPI_SUCCESS;
}

ENTRY(MPI_Request_free, (MPI_Request * handle)) {
  Request* request = request_at(handle);
  if (request == nullptr) return NEXT(MPI_Request_free)(handle);
  if (request->state == Request::State::running) {
    return refuse(*request, "MPI_Request_free: a collective may not be freed while it runs");
  }
  try {
    release(*request);
  } catch (...) {
    return report(MPI_COMM_WORLD, current_failure());
  }
  MPI_REQUEST_NULL.store(handle);
  return MPI_SUCCESS;
}

}  // namespace stretto::preload
