// UCP active messages carry frames, and tagged messages carry bulk data.
#include <poll.h>
#include <ucp/api/ucp.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "support/system.hpp"
#include "support/transport_table.hpp"
#include "transports/packets/endpoint.hpp"
#include "transports/ucx/fork_guard.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t eager_bytes = 256 * kib;
constexpr unsigned frame_handler = 0;

void check(ucs_status_t status, const char* call) {
  if (status != UCS_OK) raise(ErrorCode::system, "{} failed: {}", call, ucs_status_string(status));
}

/// UCX reads its transports' settings from the environment alone. The user's own values win.
void set_defaults() {
  static std::once_flag once;
  std::call_once(once, [] {
    // With its 8 KiB segments, TCP takes a system call for each; an eager message should take one.
    for (const auto& [name, value] : {std::pair{"UCX_TCP_TX_SEG_SIZE", "257K"},
                                      {"UCX_TCP_RX_SEG_SIZE", "257K"},
                                      {"UCX_KEEPALIVE_INTERVAL", "1s"}}) {
      checked(setenv(name, value, 0), "setenv");
    }
  });
}

template <class T, void (*Release)(T*)>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Release), Release>>;

class UcxEndpoint final : public PacketEndpoint {
 public:
  UcxEndpoint(const stretto_host& host, const stretto_roster& roster)
      : PacketEndpoint(host, roster, {.copied_bytes = 8 * kib, .has_connections = true}),
        connections_(roster.size) {
    open_worker();
    exchange_addresses(roster);
  }

  ~UcxEndpoint() override {
    is_closing_ = true;
    abandon_requests([&](Handle handle, bool is_receive) {
      if (is_receive) cancel_receive(handle);
      closing_.push_back(request_of(handle));
    });
    for (int peer = 0; peer < size(); ++peer) sever(peer);
    if (settle()) return;
    // UCX 1.13 aborts if a worker is destroyed while it answers a peer's connection request.
    static_cast<void>(worker_.release());   // NOLINT(bugprone-unused-return-value)
    static_cast<void>(context_.release());  // NOLINT(bugprone-unused-return-value)
  }

  void arm() noexcept { is_armed_ = ucp_worker_arm(worker_.get()) == UCS_OK; }

  void sleep(std::int64_t nanoseconds) noexcept {
    pollfd watch{event_descriptor_, POLLIN, 0};
    const timespec nap = to_timespec(nanoseconds);
    if (nanoseconds == 0) return;
    // While a connection waits for a late peer, UCX signals without end.
    if (false_alarms_ > 2) {
      std::this_thread::sleep_for(std::chrono::nanoseconds(nanoseconds / 4));
      false_alarms_ = 2;
    } else if (!is_armed_ || ppoll(&watch, 1, &nap, nullptr) != 0) {
      ++false_alarms_;
    }
  }

 private:
  struct Connection {
    UcxEndpoint* owner = nullptr;
    ucp_ep_h endpoint = nullptr;  // null again once it is severed
  };

  static constexpr Handle failed = 1;

  /// Whether the worker came to rest in time.
  bool settle() {
    const auto deadline = Clock::now() + std::chrono::milliseconds(500);
    const ucp_request_param_t params{};
    while (Clock::now() < deadline) {
      if (!closing_.empty()) {
        if (!poll()) std::this_thread::yield();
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
    set_defaults();
    ucp_config_t* config = nullptr;
    check(ucp_config_read(nullptr, nullptr, &config), "ucp_config_read");
    const Owned<ucp_config_t, ucp_config_release> owned_config(config);
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_TAG_SENDER_MASK;
    params.features = UCP_FEATURE_AM | UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
    params.tag_sender_mask = tag_for(-1, 0);
    ucp_context_h context = nullptr;
    check(ucp_init(&params, config, &context), "ucp_init");
    context_.reset(context);

    ucp_worker_params_t worker_params{};
    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker_params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &worker_params, &worker), "ucp_worker_create");
    worker_.reset(worker);
    check(ucp_worker_get_efd(worker, &event_descriptor_), "ucp_worker_get_efd");
    fork_guard_.emplace(event_descriptor_);

    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
    handler.id = frame_handler;
    handler.flags = UCP_AM_FLAG_WHOLE_MSG;
    handler.cb = take_frame;
    handler.arg = this;
    check(ucp_worker_set_am_recv_handler(worker, &handler), "ucp_worker_set_am_recv_handler");
  }

  void exchange_addresses(const stretto_roster& roster) {
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    check(ucp_worker_query(worker_.get(), &attributes), "ucp_worker_query");
    const auto* first = reinterpret_cast<const std::byte*>(attributes.address);
    std::vector<std::byte> mine(first, first + attributes.address_length);
    ucp_worker_release_address(worker_.get(), attributes.address);

    const std::vector<std::size_t> lengths = gather_from(roster, mine.size());
    address_bytes_ = round_up(*std::max_element(lengths.begin(), lengths.end()), 8);
    mine.resize(address_bytes_);
    addresses_.resize(address_bytes_ * lengths.size());
    gather_bytes(roster, mine.data(), addresses_.data(), address_bytes_);
  }

  static ucs_status_t take_frame(void* self, const void* header, std::size_t header_bytes,
                                 void* data, std::size_t bytes, const ucp_am_recv_param_t* param) {
    auto& endpoint = *static_cast<UcxEndpoint*>(self);
    try {
      if (header_bytes != sizeof(Frame) || (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
        raise(ErrorCode::system, "a peer sent a damaged frame");
      }
      Frame frame;
      std::memcpy(&frame, header, sizeof frame);
      if (!endpoint.is_closing_) endpoint.on_frame(frame, data, bytes);
    } catch (...) {
      endpoint.exception_ = std::current_exception();
    }
    return UCS_OK;
  }

  void connect(int peer) override {
    Connection& connection = connections_[peer];
    if (std::exchange(connection.owner, this) != nullptr) return;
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
    on_error(static_cast<int>(peer), fmt::format("UCX: {}", ucs_status_string(status)));
  }

  void sever(int peer) override {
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

  template <class Start>
  Handle send_to(int peer, Start start) {
    connect(peer);
    if (connections_[peer].endpoint == nullptr) return failed;
    return handle_of(peer, start(connections_[peer].endpoint));
  }

  Handle handle_of(int peer, void* request) {
    if (!UCS_PTR_IS_ERR(request)) return reinterpret_cast<Handle>(request);
    report(peer, UCS_PTR_STATUS(request));
    return failed;
  }
  static void* request_of(Handle handle) {
    return reinterpret_cast<void*>(handle);  // NOLINT(performance-no-int-to-ptr)
  }
  static ucp_tag_t tag_for(int source, std::uint32_t tag) {
    return static_cast<ucp_tag_t>(source) << 32U | tag;
  }

  Handle start_frame(int peer, const Frame& frame, const void* payload,
                     std::size_t bytes) override {
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_AM_SEND_FLAG_EAGER;
    return send_to(peer, [&](ucp_ep_h endpoint) {
      return ucp_am_send_nbx(endpoint, frame_handler, &frame, sizeof frame, payload, bytes,
                             &params);
    });
  }

  Handle start_bulk_send(int peer, std::uint32_t tag, const void* data,
                         std::size_t bytes) override {
    const ucp_request_param_t params{};
    return send_to(peer, [&](ucp_ep_h endpoint) {
      return ucp_tag_send_nbx(endpoint, data, bytes, tag_for(rank(), tag), &params);
    });
  }

  Handle start_bulk_receive(int peer, std::uint32_t tag, void* data, std::size_t bytes) override {
    const ucp_request_param_t params{};
    return handle_of(peer, ucp_tag_recv_nbx(worker_.get(), data, bytes, tag_for(peer, tag),
                                            ~ucp_tag_t{0}, &params));
  }

  Outcome test(Handle handle) override {
    if (handle == failed) return Outcome::failed;
    const ucs_status_t status = ucp_request_check_status(request_of(handle));
    if (status == UCS_INPROGRESS) return Outcome::pending;
    ucp_request_free(request_of(handle));
    return status == UCS_OK ? Outcome::done : Outcome::failed;
  }

  void cancel_receive(Handle handle) override {
    ucp_request_cancel(worker_.get(), request_of(handle));
  }

  bool poll() override {
    const bool advanced = ucp_worker_progress(worker_.get()) != 0;
    if (advanced) false_alarms_.store(0, std::memory_order_relaxed);
    std::erase_if(closing_, [&](void* request) {
      return test(reinterpret_cast<Handle>(request)) != Outcome::pending;
    });
    if (exception_ && !is_closing_) std::rethrow_exception(std::exchange(exception_, nullptr));
    return advanced;
  }

  std::vector<Connection> connections_;
  Owned<ucp_context, ucp_cleanup> context_;
  Owned<ucp_worker, ucp_worker_destroy> worker_;
  int event_descriptor_ = -1;
  std::optional<ForkGuard> fork_guard_;
  std::atomic<bool> is_armed_ = false;
  std::atomic<int> false_alarms_ = 0;
  std::vector<std::byte> addresses_;
  std::size_t address_bytes_ = 0;
  std::vector<void*> closing_;
  bool is_closing_ = false;
  std::exception_ptr exception_;
};

}  // namespace
}  // namespace stretto::detail

const stretto_transport* stretto_transport_table() {
  using namespace stretto::detail;
  static const stretto_transport table = [] {
    stretto_transport entries = table_for<PacketEndpoint>("ucx");
    entries.eager_bytes = eager_bytes;
    entries.latency_seconds = 8e-6;
    entries.bytes_per_second = 4e9;
    entries.needs_idle_progress = 1;  // over TCP, what a full socket refuses stays inside UCX
    entries.open = open_endpoint<UcxEndpoint>;
    entries.arm = entry<&UcxEndpoint::arm>;
    entries.sleep = entry<&UcxEndpoint::sleep>;
    return entries;
  }();
  return &table;
}
