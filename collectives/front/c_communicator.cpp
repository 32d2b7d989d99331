#include <mutex>
#include <unordered_map>

#include "collectives/enqueued/batch.hpp"
#include "collectives/front/c_api.hpp"
#include "collectives/setup/modules.hpp"
#include "stretto/threads.hpp"
#include "support/exceptions.hpp"
#include "support/per_thread.hpp"
#include "transports/mpi/world.hpp"

using namespace stretto;
using namespace stretto::detail;

namespace {

std::string& last_error() { return per_thread<std::string, stretto_comm>(); }

Options options_from(const stretto_options* given) {
  Options options;
  if (given == nullptr) return options;
  if (given->transport != nullptr) options.transport = given->transport;
  if (given->algorithm != nullptr) options.algorithm = given->algorithm;
  if (given->order != nullptr) options.order = parse_order("order", given->order);
  if (given->timeout != nullptr) options.timeout = parse_timeout("timeout", given->timeout);
  if (given->progress_thread != nullptr) {
    options.progress_thread = parse_switch("progress_thread", given->progress_thread);
  }
  if (given->tuning != nullptr) options.tuning = given->tuning;
  if (given->trace != nullptr) options.trace = given->trace;
  if (given->while_waiting != nullptr) {
    options.while_waiting = [function = given->while_waiting, context = given->context] {
      const int result = function(context);
      if (result < 0) raise(ErrorCode::aborted, "the wait was interrupted");
      return result > 0;
    };
  }
  return options;
}

stretto_comm* handle_for(std::optional<Communicator> comm) {
  return comm ? new stretto_comm{std::make_shared<Communicator>(std::move(*comm))} : nullptr;
}

/// Stores what `make` returns, or null if it fails.
template <class T, class Make>
int create(T** result, Make make) {
  return status_of([&] {
    required(result, "the place for the result") = nullptr;
    *result = make();
  });
}

/// Stores a further handle, which `change` makes differ from `comm`.
template <class Change>
int create_view(stretto_comm* comm, stretto_comm** view, Change change) {
  return create(view, [&] {
    auto made = std::make_unique<stretto_comm>(required(comm, "comm"));
    change(*made);
    return made.release();
  });
}

DeviceCommunicator& enqueuing_of(stretto_comm* handle) {
  if (required(handle, "comm").enqueuing == nullptr) reject("comm is not from stretto_enqueuing");
  return *handle->enqueuing;
}

Requests requests_from(stretto_request** requests, std::size_t count) {
  if (count != 0) required(requests, "requests");
  return {static_cast<void*>(requests), count, [](void* array, std::size_t index) {
            stretto_request* request = static_cast<stretto_request**>(array)[index];
            return request != nullptr ? &request->get() : nullptr;
          }};
}

struct Allocations {
  std::mutex mutex;
  std::unordered_map<void*, Buffer<std::byte>> buffers;
};

Allocations& allocations() {
  static auto* all = new Allocations;  // outlives static objects that free in their destructors
  return *all;
}

}  // namespace

int stretto::detail::report_exception() noexcept {
  const Error error = as_error(std::current_exception());
  last_error() = error.what();
  return static_cast<int>(error.code());
}

const char* stretto_last_error() { return last_error().c_str(); }

int stretto_world(const stretto_options* options, stretto_comm** comm) {
  return create(comm, [&] { return handle_for(Communicator::world(options_from(options))); });
}

int stretto_adopt(int mpi_comm, const stretto_options* options, stretto_comm** comm) {
  return create(comm, [&] {
    Bootstrap bootstrap;
    reinterpret_cast<decltype(&stretto_mpi_adopt)>(module_symbol("mpi", "stretto_mpi_adopt"))(
        mpi_comm, options_from(options), bootstrap);
    return handle_for(Communicator(bootstrap, options_from(options)));
  });
}

int stretto_bootstrap(int rank, int size, int (*all_gather)(const void*, void*, size_t, void*),
                      void* context, const stretto_options* options, stretto_comm** comm) {
  return create(comm, [&] {
    required(all_gather, "all_gather");
    const auto exchange = [&](std::span<const std::byte> mine, std::span<std::byte> all) {
      if (const int code = all_gather(mine.data(), all.data(), mine.size(), context); code != 0) {
        throw std::runtime_error(fmt::format("the bootstrap's all_gather returned {}", code));
      }
    };
    return handle_for(Communicator({rank, size, exchange}, options_from(options)));
  });
}

int stretto_run_threads(int size, int (*body)(stretto_comm*, void*), void* context,
                        const stretto_options* options) {
  return status_of([&] {
    required(body, "body");
    const auto run_rank = [&](Communicator& comm) {
      stretto_comm handle{{std::shared_ptr<void>(), &comm}};
      const int code = body(&handle, context);
      if (code == 0) return;
      // A body usually passes on the code of the call that failed.
      if (code > 0 && code <= STRETTO_SYSTEM && !last_error().empty()) {
        throw Error(static_cast<ErrorCode>(code), last_error());
      }
      throw std::runtime_error(fmt::format("rank {} returned {}", comm.rank(), code));
    };
    run_threads(size, run_rank, options_from(options));
  });
}

int stretto_make_thread_comms(int size, const stretto_options* options, stretto_comm** comms) {
  return status_of([&] {
    required(comms, "comms");
    for (Communicator& comm : make_thread_communicators(size, options_from(options))) {
      *comms++ = handle_for(std::move(comm));
    }
  });
}

int stretto_split(stretto_comm* comm, int color, int key, stretto_comm** part) {
  return create(part, [&] { return handle_for(comm_of(comm).split(color, key)); });
}

int stretto_split_by_host(stretto_comm* comm, stretto_comm** part) {
  return create(part, [&] { return handle_for(comm_of(comm).split_by_host()); });
}

int stretto_duplicate(stretto_comm* comm, stretto_comm** copy) {
  return create(copy, [&] { return handle_for(comm_of(comm).duplicate()); });
}

int stretto_shrink(stretto_comm* comm, stretto_comm** survivors) {
  return create(survivors, [&] { return handle_for(comm_of(comm).shrink()); });
}

int stretto_persistent(stretto_comm* comm, stretto_comm** view) {
  return create_view(comm, view, [](stretto_comm& made) {
    if (made.enqueuing != nullptr) reject("enqueued calls cannot be persistent");
    made.is_persistent = true;
  });
}

int stretto_compressed(stretto_comm* comm, stretto_type wire, stretto_comm** view) {
  return create_view(comm, view, [&](stretto_comm& made) {
    if (!type_of(wire).is_wire_type) reject("wire is not STRETTO_F16 or STRETTO_BF16");
    made.additions.wire = wire;
  });
}

int stretto_on_device_stream(stretto_comm* comm, void* stream, stretto_comm** view) {
  return create_view(comm, view, [&](stretto_comm& made) {
    require_gpu();
    made.additions.stream = stream;
  });
}

int stretto_enqueuing(stretto_comm* comm, int device, stretto_comm** enqueuing) {
  return create_view(comm, enqueuing, [&](stretto_comm& made) {
    made.is_persistent = false;
    made.enqueuing = std::make_shared<DeviceCommunicator>(*made.comm, device);
  });
}

int stretto_check(stretto_comm* enqueuing) {
  return status_of([&] { enqueuing_of(enqueuing).check(); });
}

int stretto_finish(stretto_comm* enqueuing) {
  return status_of([&] { enqueuing_of(enqueuing).finish(); });
}

int stretto_abandon(stretto_comm* enqueuing) {
  return status_of([&] { enqueuing_of(enqueuing).abandon(); });
}

int stretto_batch_begin() { return status_of(enqueued::begin_batch); }

int stretto_batch_end() { return status_of(enqueued::end_batch); }

int stretto_set_timeout(stretto_comm* comm, double seconds) {
  return status_of([&] {
    const std::chrono::duration<double> timeout(seconds);
    required(comm, "comm").enqueuing != nullptr ? comm->enqueuing->set_timeout(timeout)
                                                : comm->comm->set_timeout(timeout);
  });
}

void stretto_abort(stretto_comm* comm, const char* reason) {
  if (comm == nullptr) return;
  if (reason == nullptr) reason = "";
  comm->enqueuing != nullptr ? comm->enqueuing->abort(reason) : comm->comm->abort(reason);
}

void stretto_comm_free(stretto_comm* comm) { delete comm; }

int stretto_rank(const stretto_comm* comm) { return comm != nullptr ? comm->comm->rank() : -1; }

int stretto_size(const stretto_comm* comm) { return comm != nullptr ? comm->comm->size() : -1; }

int stretto_is_majority(const stretto_comm* comm) {
  return comm != nullptr ? static_cast<int>(comm->comm->is_majority()) : -1;
}

const char* stretto_transport_name(const stretto_comm* comm) {
  return comm != nullptr ? Access::group(*comm->comm)->selector().transport().c_str() : "";
}

const char* stretto_last_algorithm(const stretto_comm* comm) {
  return comm != nullptr ? Access::group(*comm->comm)->last_algorithm() : "";
}

int stretto_allocate(stretto_comm* comm, size_t bytes, void** memory) {
  return create(memory, [&]() -> void* {
    Buffer<std::byte> buffer = comm_of(comm).allocate<std::byte>(bytes);
    if (buffer.empty()) return nullptr;
    const std::scoped_lock lock(allocations().mutex);
    void* data = buffer.data();
    allocations().buffers.emplace(data, std::move(buffer));
    return data;
  });
}

int stretto_free(void* memory) {
  return status_of([&] {
    const std::scoped_lock lock(allocations().mutex);
    if (memory != nullptr && allocations().buffers.erase(memory) == 0) {
      reject("free: the memory is not from stretto_allocate");
    }
  });
}

int stretto_test(stretto_request* request, int* is_finished, stretto_status* status) {
  return status_of([&] {
    required(is_finished, "is_finished") = 0;
    if (!required(request, "request").get().test()) return;
    *is_finished = 1;
    store(request->get().wait(), status);
  });
}

int stretto_wait(stretto_request* request, stretto_status* status) {
  return status_of([&] { store(required(request, "request").get().wait(), status); });
}

int stretto_wait_all(stretto_request** requests, size_t count) {
  return status_of([&] { requests_from(requests, count).wait_for_all(); });
}

int stretto_wait_any(stretto_request** requests, size_t count, size_t* index,
                     stretto_status* status) {
  return status_of([&] {
    required(index, "index") = count;
    *index = requests_from(requests, count).wait_for_any().value_or(count);
    if (*index != count) store(requests[*index]->get().wait(), status);
  });
}

int stretto_then(stretto_request* request, void (*continuation)(void*), void* context) {
  return status_of([&] {
    required(continuation, "continuation");
    required(request, "request").get().then([=] { continuation(context); });
  });
}

int stretto_start(stretto_request* request) {
  return status_of([&] {
    auto& persistent = required(request, "request").persistent;
    if (!persistent) reject("start: the request is not persistent");
    persistent->start();
  });
}

void stretto_request_free(stretto_request* request) { delete request; }
