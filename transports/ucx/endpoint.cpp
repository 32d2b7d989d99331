// UCP active messages carry frames, and tagged messages carry bulk data.
//
// A send that UCX cannot finish at once makes it exchange "wire-up" messages with the peer, and UCX
// 1.13 aborts if a rank dies while the answer to it is queued. So over TCP two ranks first knock:
// each sends an empty message of the kind that needs no wire-up. Both sockets are then open and
// empty, and the first frame asks for the wire-up while nothing can hold up the answer.
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "support/message_advice.hpp"
#include "transports/packets/endpoint.hpp"
#include "transports/ucx/context.hpp"
#include "transports/ucx/fork_guard.hpp"
#include "transports/ucx/lifelines.hpp"
#include "transports/ucx/log.hpp"
#include "transports/ucx/transports.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t eager_bytes = 256 * kib;
/// Its copies in the socket, in UCX and in the library all stay in the second-level cache.
constexpr std::size_t tcp_message_bytes = 128 * kib;
constexpr unsigned frame_handler = 0;
constexpr unsigned knock_handler = 1;

std::mutex last_lanes_mutex;
std::set<std::string> last_lanes;

/// The same for the processes that share a kernel and a network namespace.
std::uint64_t network_host_id() {
  struct stat space{};
  return kernel_id() + (stat("/proc/self/ns/net", &space) == 0 ? space.st_ino : 0);
}

/// The few peers that a rank connects to at start-up, and that connect to it: the ranks in its own
/// place on the next host and the previous one. On a single host, the next rank and the previous.
std::set<int> neighbours_of(int rank, const std::vector<std::uint64_t>& host_ids) {
  std::map<std::uint64_t, std::vector<int>> hosts;
  const bool is_one_host = std::ranges::count(host_ids, host_ids[0]) == std::ssize(host_ids);
  for (int one = 0; one < std::ssize(host_ids); ++one)
    hosts[is_one_host ? one : host_ids[one]].push_back(one);
  std::set<int> neighbours;
  const std::vector<int>* previous = &hosts.rbegin()->second;
  for (const auto& [id, ranks] : hosts) {
    for (std::size_t place = 0; place < ranks.size(); ++place) {
      const int partner = (*previous)[place % previous->size()];
      if (ranks[place] == rank) neighbours.insert(partner);
      if (partner == rank) neighbours.insert(ranks[place]);
    }
    previous = &ranks;
  }
  neighbours.erase(rank);
  return neighbours;
}

class UcxEndpoint final : public PacketEndpoint {
 public:
  UcxEndpoint(const stretto_host& host, const stretto_roster& roster)
      : PacketEndpoint(
            host, roster,
            {.longest_payload = eager_bytes, .has_connections = true, .reaches_all_peers = false}),
        connections_(roster.size),
        context_(roster.size, sizeof(Frame) + eager_bytes) {
    to_knock_.reserve(roster.size);  // a callback must not throw
    open_worker();
  }

  ~UcxEndpoint() override {
    is_closing_ = true;
    const QuietLog quiet;
    abandon_requests([&](Handle handle) { closing_.push_back(request_of(handle)); });
    for (int peer = 0; peer < size(); ++peer) disconnect(peer);
    if (come_to_rest()) return;
    // UCX 1.13 aborts if a worker is destroyed while it answers a peer's connection request.
    static_cast<void>(worker_.release());          // NOLINT(bugprone-unused-return-value)
    static_cast<void>(context_.handle.release());  // NOLINT(bugprone-unused-return-value)
  }

  /// UCX opens even where it can reach nobody, so each rank tries its neighbours. If that fails
  /// the library can still choose another transport.
  void finish_opening(const stretto_roster& roster) {
    const std::set<int> neighbours = neighbours_of(rank(), exchange_addresses(roster));
    std::set<std::string> lanes;
    for (const int peer : neighbours) {
      connect(peer);
      check_connections();
      lanes.merge(lanes_of(connections_[peer].endpoint));
    }
    constexpr std::string_view tcp = "tcp/";
    const bool is_tcp = !lanes.empty() && std::ranges::all_of(lanes, [&](const std::string& lane) {
      return lane.starts_with(tcp);
    });
    if (!is_tcp) receive_in_bulk();  // over TCP, UCX would copy bulk data just as pieces are

    lifelines_.set_addresses(gather_from(
        roster, is_tcp ? lifelines_.listen_on(lanes.begin()->substr(tcp.size())) : sockaddr_in{}));
    for (const int peer : neighbours) lifelines_.watch(peer);
    greet(neighbours);

    struct Findings {
      bool is_tcp;
      bool has_lifelines;
      bool can_knock;  // the user's settings may rule out sends that finish at once
    };
    const std::vector<Findings> findings = gather_from(
        roster, Findings{is_tcp, lifelines_.are_all_connected(),
                         is_tcp && std::ranges::all_of(
                                       neighbours, [this](int peer) { return try_knock(peer); })});
    if (!std::ranges::all_of(findings, &Findings::has_lifelines)) lifelines_ = {};
    knocks_ = std::ranges::all_of(findings, &Findings::can_knock);
    if (std::ranges::all_of(findings, &Findings::is_tcp)) advice_ = {tcp_message_bytes};

    const std::scoped_lock lock(last_lanes_mutex);
    last_lanes = std::move(lanes);
  }

  void* extension(const char* name) noexcept {
    return advice_ && std::string_view(name) == message_advice_extension ? &*advice_ : nullptr;
  }

  void check_peers() noexcept {
    explaining(host(), [&] {
      for (const int peer : lifelines_.take_dead()) on_error(peer, "its process ended");
      return STRETTO_DONE;
    });
  }

  void arm() noexcept {
    const DefaultFloatMode mode;
    is_armed_ = context_.has_wake_ups && ucp_worker_arm(worker_.get()) == UCS_OK;
  }

  void sleep(std::int64_t nanoseconds) noexcept {
    pollfd watch{event_descriptor_, POLLIN, 0};
    const timespec nap = to_timespec(nanoseconds);
    if (nanoseconds == 0) return;
    if (!context_.has_wake_ups) {
      std::this_thread::sleep_for(std::chrono::nanoseconds(nanoseconds / 8));
    } else if (false_alarms_ > 2) {  // UCX signals without end while a peer is slow to connect
      std::this_thread::sleep_for(std::chrono::nanoseconds(nanoseconds / 4));
      false_alarms_ = 2;
    } else if (!is_armed_ || ppoll(&watch, 1, &nap, nullptr) != 0) {
      ++false_alarms_;
    }
  }

 private:
  struct Connection {
    UcxEndpoint* owner = nullptr;  // null until the first attempt to connect
    ucp_ep_h endpoint = nullptr;   // null again once it is closed
    bool has_knocked = false;
    bool has_heard_knock = false;
    bool has_sent_frame = false;
  };

  // Other handles are UCX's requests.
  static constexpr Handle done = 0;
  static constexpr Handle failed = 1;
  static constexpr Handle not_taken = 2;  // by a send that had to finish at once

  /// Waits until the worker has nothing left to do. False if that takes too long.
  bool come_to_rest() {
    const auto deadline = Clock::now() + std::chrono::seconds(3);
    const ucp_request_param_t params{};
    while (Clock::now() < deadline) {
      if (!closing_.empty()) {
        if (!poll()) std::this_thread::sleep_for(std::chrono::microseconds(100));
      } else if (void* flush = ucp_worker_flush_nbx(worker_.get(), &params);
                 UCS_PTR_IS_PTR(flush)) {
        closing_.push_back(flush);
      } else {
        return true;
      }
    }
    return false;
  }

  void open_worker() {
    const QuietLog quiet;
    ucp_worker_params_t worker_params{};
    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker_params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check_ucx(ucp_worker_create(context_.handle.get(), &worker_params, &worker),
              "ucp_worker_create");
    worker_.reset(worker);
    if (context_.has_wake_ups) {
      check_ucx(ucp_worker_get_efd(worker, &event_descriptor_), "ucp_worker_get_efd");
      fork_guard_.emplace(event_descriptor_);
    }

    set_handler(frame_handler, take_frame);
    set_handler(knock_handler, take_knock);
  }

  void set_handler(unsigned id, ucp_am_recv_callback_t callback) {
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
    handler.id = id;
    handler.flags = UCP_AM_FLAG_WHOLE_MSG;
    handler.cb = callback;
    handler.arg = this;
    check_ucx(ucp_worker_set_am_recv_handler(worker_.get(), &handler),
              "ucp_worker_set_am_recv_handler");
  }

  /// Returns each rank's host.
  std::vector<std::uint64_t> exchange_addresses(const stretto_roster& roster) {
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    check_ucx(ucp_worker_query(worker_.get(), &attributes), "ucp_worker_query");
    const auto* first = reinterpret_cast<const std::byte*>(attributes.address);
    std::vector<std::byte> mine(first, first + attributes.address_length);
    ucp_worker_release_address(worker_.get(), attributes.address);

    struct Introduction {
      std::uint64_t host;
      std::size_t address_bytes;
    };
    std::vector<std::uint64_t> hosts;
    for (const Introduction& one :
         gather_from(roster, Introduction{network_host_id(), mine.size()})) {
      hosts.push_back(one.host);
      address_bytes_ = std::max(address_bytes_, round_up(one.address_bytes, 8));
    }
    mine.resize(address_bytes_);
    addresses_.resize(address_bytes_ * hosts.size());
    gather_bytes(roster, mine.data(), addresses_.data(), address_bytes_);
    return hosts;
  }

  template <class Start>
  Handle send_to(int peer, Start start) {
    connect(peer);
    if (connections_[peer].endpoint == nullptr) return failed;
    const QuietLog quiet;
    return handle_of(peer, start(connections_[peer].endpoint));
  }

  static ucs_status_t take_frame(void* self, const void* header, std::size_t header_bytes,
                                 void* data, std::size_t bytes, const ucp_am_recv_param_t* param) {
    auto& endpoint = *static_cast<UcxEndpoint*>(self);
    try {
      if (header_bytes != sizeof(Frame) || (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
        refuse_frame();
      }
      Frame frame;
      std::memcpy(&frame, header, sizeof frame);
      if (!endpoint.is_closing_) endpoint.on_frame(frame, data, bytes);
    } catch (...) {
      endpoint.exception_ = std::current_exception();
    }
    return UCS_OK;
  }

  static ucs_status_t take_knock(void* self, const void* header, std::size_t header_bytes,
                                 void* /*data*/, std::size_t /*bytes*/,
                                 const ucp_am_recv_param_t* /*param*/) {
    auto& endpoint = *static_cast<UcxEndpoint*>(self);
    int peer = -1;
    if (header_bytes == sizeof peer) std::memcpy(&peer, header, sizeof peer);
    if (peer >= 0 && peer < endpoint.size() &&
        !std::exchange(endpoint.connections_[peer].has_heard_knock, true)) {
      endpoint.to_knock_.push_back(peer);
    }
    return UCS_OK;
  }

  /// False if it has to be tried again.
  bool try_knock(int peer) {
    bool& has_knocked = connections_[peer].has_knocked;
    const int source = rank();
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    has_knocked = has_knocked || send_to(peer, [&](ucp_ep_h endpoint) {
                                   return ucp_am_send_nbx(endpoint, knock_handler, &source,
                                                          sizeof source, nullptr, 0, &params);
                                 }) != not_taken;
    return has_knocked;
  }

  bool is_ready(int peer) override {
    if (!knocks_) return true;
    const Connection& connection = connections_[peer];
    return try_knock(peer) && (connection.has_heard_knock || connection.endpoint == nullptr);
  }

  void connect(int peer) override {
    Connection& connection = connections_[peer];
    if (std::exchange(connection.owner, this) != nullptr) return;
    const QuietLog quiet;
    lifelines_.watch(peer);
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(&addresses_[address_bytes_ * peer]);
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {[](void* broken, ucp_ep_h /*endpoint*/, ucs_status_t status) {
                            auto* which = static_cast<Connection*>(broken);
                            which->owner->report(which - which->owner->connections_.data(), status);
                          },
                          &connection};
    const ucs_status_t status = ucp_ep_create(worker_.get(), &params, &connection.endpoint);
    if (status == UCS_OK) return;
    connection.endpoint = nullptr;
    report(peer, status);
  }

  void report(std::ptrdiff_t peer, ucs_status_t status) {
    const std::string detail = QuietLog::take_last_line();
    on_error(static_cast<int>(peer), fmt::format("UCX: {}{}{}", ucs_status_string(status),
                                                 detail.empty() ? "" : "; ", detail));
  }

  void disconnect(int peer) override {
    connections_[peer].owner = this;
    ucp_ep_h endpoint = std::exchange(connections_[peer].endpoint, nullptr);
    if (endpoint == nullptr) return;
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_EP_CLOSE_FLAG_FORCE;
    // An error here only says how the connection had ended.
    void* request = ucp_ep_close_nbx(endpoint, &params);
    if (UCS_PTR_IS_PTR(request)) closing_.push_back(request);
  }

  Handle handle_of(int peer, void* request) {
    if (!UCS_PTR_IS_ERR(request)) return reinterpret_cast<Handle>(request);
    if (UCS_PTR_STATUS(request) == UCS_ERR_NO_RESOURCE) return not_taken;
    report(peer, UCS_PTR_STATUS(request));
    return failed;
  }
  static void* request_of(Handle handle) {
    return reinterpret_cast<void*>(handle);  // NOLINT(performance-no-int-to-ptr)
  }

  Handle send_frame(int peer, const Frame& frame, const void* payload, std::size_t bytes,
                    std::uint32_t attributes) {
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | attributes;
    params.flags = UCP_AM_SEND_FLAG_EAGER;
    if (!std::exchange(connections_[peer].has_sent_frame, true) && knocks_)
      params.flags |= UCP_AM_SEND_FLAG_REPLY;  // which needs the wire-up
    return send_to(peer, [&](ucp_ep_h endpoint) {
      return ucp_am_send_nbx(endpoint, frame_handler, &frame, sizeof frame, payload, bytes,
                             &params);
    });
  }

  Outcome try_frame(int peer, const Frame& frame, const void* payload, std::size_t bytes) override {
    const Handle handle = send_frame(peer, frame, payload, bytes, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
    return handle == not_taken ? Outcome::pending : test(handle);
  }

  Handle start_frame(int peer, const Frame& frame, std::size_t payload_bytes) override {
    return send_frame(peer, frame, &frame + 1, payload_bytes, 0);
  }

  Handle start_bulk_send(int peer, std::uint32_t tag, const void* data,
                         std::size_t bytes) override {
    const ucp_request_param_t params{};
    return send_to(peer, [&](ucp_ep_h endpoint) {
      return ucp_tag_send_nbx(endpoint, data, bytes, ucx_tag(rank(), tag), &params);
    });
  }

  Handle start_bulk_receive(int peer, std::uint32_t tag, void* data, std::size_t bytes) override {
    const ucp_request_param_t params{};
    return handle_of(peer, ucp_tag_recv_nbx(worker_.get(), data, bytes, ucx_tag(peer, tag),
                                            ~ucp_tag_t{0}, &params));
  }

  Outcome test(Handle handle) override {
    if (handle <= not_taken) return handle == done ? Outcome::done : Outcome::failed;
    const ucs_status_t status = ucp_request_check_status(request_of(handle));
    if (status == UCS_INPROGRESS) return Outcome::pending;
    ucp_request_free(request_of(handle));
    return status == UCS_OK ? Outcome::done : Outcome::failed;
  }

  void cancel_receive(Handle handle) override {
    ucp_request_cancel(worker_.get(), request_of(handle));
  }

  bool poll() override {
    const QuietLog quiet;
    const bool advanced = ucp_worker_progress(worker_.get()) != 0;
    if (advanced) false_alarms_.store(0, std::memory_order_relaxed);
    std::erase_if(to_knock_, [this](int peer) { return try_knock(peer); });
    std::erase_if(closing_, [&](void* request) {
      return test(reinterpret_cast<Handle>(request)) != Outcome::pending;
    });
    if (exception_ && !is_closing_) std::rethrow_exception(std::exchange(exception_, nullptr));
    return advanced;
  }

  std::vector<Connection> connections_;
  UcxContext context_;
  Owned<ucp_worker, ucp_worker_destroy> worker_;
  int event_descriptor_ = -1;
  std::optional<ForkGuard> fork_guard_;
  Lifelines lifelines_;
  std::atomic<bool> is_armed_ = false;
  std::atomic<int> false_alarms_ = 0;  // wake-ups since anything last moved
  std::vector<std::byte> addresses_;
  std::size_t address_bytes_ = 0;
  std::optional<MessageAdvice> advice_;
  bool knocks_ = false;
  std::vector<int> to_knock_;   // in answer
  std::vector<void*> closing_;  // requests that nothing waits for
  bool is_closing_ = false;
  std::exception_ptr exception_;
};

}  // namespace
}  // namespace stretto::detail

void stretto_ucx_transports(std::string& names) {
  using namespace stretto::detail;
  const std::scoped_lock lock(last_lanes_mutex);
  names.clear();
  for (const std::string& lane : last_lanes) names.append(names.empty() ? "" : ", ").append(lane);
}

const stretto_transport* stretto_transport_table() {
  using namespace stretto::detail;
  static const stretto_transport table = [] {
    stretto_transport entries = packet_table<UcxEndpoint>("ucx");
    entries.eager_bytes = eager_bytes;
    entries.latency_seconds = 8e-6;
    entries.bytes_per_second = 4e9;
    entries.needs_idle_progress = 1;  // over TCP, what a full socket refuses stays inside UCX
    entries.check_peers = entry<&UcxEndpoint::check_peers>;
    entries.extension = entry<&UcxEndpoint::extension>;
    entries.arm = entry<&UcxEndpoint::arm>;
    entries.sleep = entry<&UcxEndpoint::sleep>;
    return entries;
  }();
  return &table;
}
