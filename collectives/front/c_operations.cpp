#include "collectives/front/c_api.hpp"
#include "stretto/threads.hpp"
#include "support/copy.hpp"
#include "support/per_thread.hpp"

using namespace stretto;
using namespace stretto::detail;

namespace {

struct CFunction {
  decltype(stretto_operator::function) apply;
  void* context;
  std::size_t element_bytes;
};

void apply_c_function(const void* state, const void* left, const void* right, void* result,
                      std::size_t count) {
  const auto& [apply, context, element_bytes] = *static_cast<const CFunction*>(state);
  const std::size_t bytes = count * element_bytes;
  if (result == right) {
    auto& saved = per_thread<Scratch, CFunction>();
    copy_data(saved.reserve(bytes), right, bytes);
    right = saved.data();
  }
  copy_data(result, left, bytes);
  apply(result, right, count, context);
}

constexpr UserFunction c_function{apply_c_function, clone_function<CFunction>};

/// A call's arguments as C gives them. For a collective, both counts are one block's.
struct Arguments {
  unsigned kind;
  stretto_datatype type = STRETTO_U8;
  const void* in = nullptr;
  std::size_t in_count = 0;
  void* out = nullptr;
  std::size_t out_count = 0;
  int peer = 0;
  int tag = 0;
  stretto_operator op = {};
};

[[gnu::always_inline]] inline Operator builtin_of(const stretto_operator& op) {
  if (op.op == STRETTO_WEIGHTED_SUM_AT) return weighted_sum(op.context);
  return {op.op, op.op == STRETTO_SCALED_SUM || op.op == STRETTO_WEIGHTED_SUM ? op.factor : 1};
}

/// `function` holds a user's operator for as long as the call is used.
[[gnu::always_inline]] inline Call make_c_call(const Arguments& given, CFunction& function,
                                               bool may_use_gpu = false) {
  const auto type = static_cast<std::uint8_t>(given.type);
  const std::uint64_t bytes = type == STRETTO_OPAQUE ? given.type >> 8U : type_of(given.type).bytes;
  if (bytes == 0 || bytes > UINT32_MAX) {
    reject("type {} is neither a stretto_type nor STRETTO_BYTES of 1 to 2^32 - 1", +given.type);
  }
  // A user's type has no order but that which a function gives it.
  const bool is_users = given.op.op == STRETTO_USER_OP ||
                        (type == STRETTO_OPAQUE && given.op.function != nullptr &&
                         (given.op.op == STRETTO_MIN || given.op.op == STRETTO_MAX));
  if (is_users) {
    function = {&required(given.op.function, "the operator's function"), given.op.context, bytes};
  }
  return {static_cast<std::uint8_t>(given.kind),
          type,
          type,
          may_use_gpu,
          static_cast<std::uint32_t>(bytes),
          given.peer,
          given.tag,
          given.in,
          given.in_count,
          given.out,
          given.out_count,
          {builtin_of(given.op), is_users ? &c_function : nullptr, &function},
          nullptr,
          nullptr};
}

stretto_request* make_request(const stretto_comm& handle, const Call& call) {
  if (handle.is_persistent)
    return new stretto_request{.persistent = Access::run(handle.comm->persistent(), call)};
  return new stretto_request{.plain = Access::run(handle.comm->async(), call)};
}

// Inlined, the arguments go straight into the call. Copies of them would cost a tenth of its time.
[[gnu::always_inline]] inline void submit(stretto_comm* handle, const Arguments& given,
                                          const Extras* extras, stretto_request** request,
                                          stretto_status* status = nullptr) {
  if (request != nullptr) *request = nullptr;
  Communicator& comm = comm_of(handle);
  CFunction function;
  Call call = make_c_call(given, function, program_may_use_gpu());
  call.extras = extras;
  handle->additions.add_to(call);
  if (handle->enqueuing != nullptr) [[unlikely]] {
    if (request != nullptr) reject("an enqueued call makes no request");
    Access::run(handle->enqueuing->on(call.stream), call);
  } else if (handle->is_persistent || request != nullptr) {
    required(request, "request");
    *request = make_request(*handle, call);
  } else if (kind_of(call.kind).has(Kind::collective)) {
    Access::group(comm)->run_collective(call);
  } else {
    store(Access::group(comm)->run_other(call), status);
  }
}

int run(stretto_comm* comm, const Arguments& given, stretto_request** request) {
  return status_of([&] { submit(comm, given, nullptr, request); });
}

int run(stretto_comm* comm, const Arguments& given, const Extras& extras, stretto_request** request,
        stretto_status* status = nullptr) {
  return status_of([&] { submit(comm, given, &extras, request, status); });
}

[[gnu::always_inline]] inline int run_blocks(stretto_comm* comm, stretto_kind kind, const void* in,
                                             void* out, std::size_t count, stretto_datatype type,
                                             const stretto_operator& op, int root,
                                             stretto_request** request) {
  return status_of([&]() __attribute__((always_inline)) {
    std::size_t all = 0;
    if (__builtin_mul_overflow(count, comm_of(comm).size(), &all))
      reject("count {} is too large", +count);
    submit(comm,
           {kind, type, in, kind_of(kind).has(Kind::blocks_in) ? all : count, out,
            kind_of(kind).has(Kind::blocks_out) ? all : count, root, 0, op},
           nullptr, request);
  });
}

/// Also sets `length` to the end of the last block. Blocks that this rank ignores are not read.
Blocks read_blocks(stretto_blocks given, int size, bool is_used, std::size_t& length) {
  if (!is_used || given.counts == nullptr) return {};
  const auto ranks = static_cast<std::size_t>(size);
  const Blocks blocks{{given.counts, ranks}, {given.offsets, given.offsets != nullptr ? ranks : 0}};
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const std::size_t offset = blocks.offsets.empty() ? length : blocks.offsets[rank];
    if (blocks.counts[rank] != 0) length = std::max(length, offset + blocks.counts[rank]);
  }
  return blocks;
}

int run_variable(stretto_comm* comm, Arguments given, stretto_blocks in_blocks,
                 stretto_blocks out_blocks, stretto_request** request) {
  const bool is_rooted = kind_of(given.kind).has_root();
  const bool is_used = comm != nullptr && (!is_rooted || stretto_rank(comm) == given.peer);
  const Extras extras{read_blocks(in_blocks, stretto_size(comm), is_used, given.in_count),
                      read_blocks(out_blocks, stretto_size(comm), is_used, given.out_count)};
  return run(comm, given, extras, request);
}

}  // namespace

int stretto_send(stretto_comm* comm, const void* data, size_t count, stretto_datatype type,
                 int peer, int tag, stretto_request** request) {
  return run(comm, {code_of(Verb::send), type, data, count, nullptr, 0, peer, tag}, request);
}

int stretto_recv(stretto_comm* comm, void* data, size_t count, stretto_datatype type, int peer,
                 int tag, stretto_status* status, stretto_request** request) {
  return run(comm, {code_of(Verb::recv), type, nullptr, 0, data, count},
             {.source = peer, .source_tag = tag}, request, status);
}

int stretto_send_recv(stretto_comm* comm, const void* in, size_t in_count, int destination,
                      int send_tag, void* out, size_t out_count, int source, int recv_tag,
                      stretto_datatype type, stretto_status* status, stretto_request** request) {
  return run(comm,
             {code_of(Verb::send_recv), type, in, in_count, out, out_count, destination, send_tag},
             {.source = source, .source_tag = recv_tag}, request, status);
}

int stretto_probe(stretto_comm* comm, stretto_datatype type, int peer, int tag, int* is_found,
                  stretto_status* status) {
  return status_of([&] {
    CFunction unused{};
    Call call = make_c_call({code_of(Verb::probe), type}, unused);
    const Extras extras{.source = peer, .source_tag = tag};
    call.extras = &extras;
    const auto found = Access::group(comm_of(comm))->probe(call, is_found == nullptr);
    if (is_found != nullptr) *is_found = static_cast<int>(found.has_value());
    if (found) store(*found, status);
  });
}

int stretto_barrier(stretto_comm* comm, stretto_request** request) {
  return run(comm, {STRETTO_BARRIER}, request);
}

int stretto_bcast(stretto_comm* comm, void* data, size_t count, stretto_datatype type, int root,
                  stretto_request** request) {
  return run_blocks(comm, STRETTO_BCAST, data, data, count, type, {}, root, request);
}

int stretto_scatter(stretto_comm* comm, const void* in, void* out, size_t count,
                    stretto_datatype type, int root, stretto_request** request) {
  return run_blocks(comm, STRETTO_SCATTER, in, out, count, type, {}, root, request);
}

int stretto_gather(stretto_comm* comm, const void* in, void* out, size_t count,
                   stretto_datatype type, int root, stretto_request** request) {
  return run_blocks(comm, STRETTO_GATHER, in, out, count, type, {}, root, request);
}

int stretto_all_gather(stretto_comm* comm, const void* in, void* out, size_t count,
                       stretto_datatype type, stretto_request** request) {
  return run_blocks(comm, STRETTO_ALL_GATHER, in, out, count, type, {}, 0, request);
}

int stretto_all_to_all(stretto_comm* comm, const void* in, void* out, size_t count,
                       stretto_datatype type, stretto_request** request) {
  return run_blocks(comm, STRETTO_ALL_TO_ALL, in, out, count, type, {}, 0, request);
}

int stretto_reduce(stretto_comm* comm, const void* in, void* out, size_t count,
                   stretto_datatype type, stretto_operator op, int root,
                   stretto_request** request) {
  return run_blocks(comm, STRETTO_REDUCE, in, out, count, type, op, root, request);
}

int stretto_reduce_scatter(stretto_comm* comm, const void* in, void* out, size_t count,
                           stretto_datatype type, stretto_operator op, stretto_request** request) {
  return run_blocks(comm, STRETTO_REDUCE_SCATTER, in, out, count, type, op, 0, request);
}

int stretto_all_reduce(stretto_comm* comm, const void* in, void* out, size_t count,
                       stretto_datatype type, stretto_operator op, stretto_request** request) {
  return run_blocks(comm, STRETTO_ALL_REDUCE, in, out, count, type, op, 0, request);
}

int stretto_scan(stretto_comm* comm, const void* in, void* out, size_t count, stretto_datatype type,
                 stretto_operator op, stretto_request** request) {
  return run_blocks(comm, STRETTO_SCAN, in, out, count, type, op, 0, request);
}

int stretto_exclusive_scan(stretto_comm* comm, const void* in, void* out, size_t count,
                           stretto_datatype type, stretto_operator op, stretto_request** request) {
  return run_blocks(comm, STRETTO_EXCLUSIVE_SCAN, in, out, count, type, op, 0, request);
}

int stretto_scatter_v(stretto_comm* comm, const void* in, stretto_blocks in_blocks, void* out,
                      size_t out_count, stretto_datatype type, int root,
                      stretto_request** request) {
  return run_variable(comm, {STRETTO_SCATTER_V, type, in, 0, out, out_count, root}, in_blocks, {},
                      request);
}

int stretto_gather_v(stretto_comm* comm, const void* in, size_t in_count, void* out,
                     stretto_blocks out_blocks, stretto_datatype type, int root,
                     stretto_request** request) {
  return run_variable(comm, {STRETTO_GATHER_V, type, in, in_count, out, 0, root}, {}, out_blocks,
                      request);
}

int stretto_all_gather_v(stretto_comm* comm, const void* in, size_t in_count, void* out,
                         stretto_blocks out_blocks, stretto_datatype type,
                         stretto_request** request) {
  return run_variable(comm, {STRETTO_ALL_GATHER_V, type, in, in_count, out}, {}, out_blocks,
                      request);
}

int stretto_all_to_all_v(stretto_comm* comm, const void* in, stretto_blocks in_blocks, void* out,
                         stretto_blocks out_blocks, stretto_datatype type,
                         stretto_request** request) {
  return run_variable(comm, {STRETTO_ALL_TO_ALL_V, type, in, 0, out}, in_blocks, out_blocks,
                      request);
}

int stretto_reduce_scatter_v(stretto_comm* comm, const void* in, stretto_blocks in_blocks,
                             void* out, size_t out_count, stretto_datatype type,
                             stretto_operator op, stretto_request** request) {
  return run_variable(comm, {STRETTO_REDUCE_SCATTER_V, type, in, 0, out, out_count, 0, 0, op},
                      in_blocks, {}, request);
}

int stretto_copy(stretto_comm* comm, const void* in, void* out, size_t count, stretto_datatype type,
                 stretto_request** request) {
  return run(comm, {code_of(Verb::copy), type, in, count, out, count}, request);
}

int stretto_combine(stretto_comm* comm, const void* left, const void* right, void* out,
                    size_t count, stretto_datatype type, stretto_operator op,
                    stretto_request** request) {
  return run(comm, {code_of(Verb::combine), type, left, count, out, count, 0, 0, op},
             {.right = right, .right_count = count}, request);
}

int stretto_all_reduce_replicas(void* const* replicas, size_t replica_count, size_t count,
                                stretto_datatype type, stretto_operator op) {
  return status_of([&] {
    if (replica_count != 0) required(replicas, "replicas");
    CFunction function{};
    std::vector<Call> calls;
    for (void* replica : std::span(replicas, replica_count)) {
      if (count != 0 && replica == nullptr) reject("replica {} is null", calls.size());
      if (program_may_use_gpu() && locate_pointer(replica).device != on_host)
        reject("replica {} is not in host memory", calls.size());
      calls.push_back(make_c_call(
          {STRETTO_ALL_REDUCE, type, replica, count, replica, count, 0, 0, op}, function));
    }
    detail::all_reduce_replicas(calls);
  });
}

int stretto_stream_put(stretto_comm* comm, const void* data, size_t count, stretto_datatype type,
                       int peer, int stream, stretto_request** request) {
  return run(comm, {code_of(Verb::stream_put), type, data, count, nullptr, 0, peer, stream},
             request);
}

int stretto_pull(stretto_comm* comm, void* data, size_t count, stretto_datatype type, int stream,
                 stretto_request** request) {
  return run(comm, {code_of(Verb::pull), type, nullptr, 0, data, count, 0, stream}, request);
}

int stretto_reduce_stream(stretto_comm* comm, int in_stream, void* out, int out_stream,
                          size_t count, stretto_datatype type, stretto_operator op, int root,
                          stretto_request** request) {
  return run(comm, {STRETTO_REDUCE, type, nullptr, count, out, count, root, 0, op},
             {.input_stream = in_stream, .output_stream = out_stream}, request);
}
