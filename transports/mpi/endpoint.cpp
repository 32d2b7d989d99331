// The host MPI's point-to-point calls, on a private communicator. Frames have tag 0 and land in a
// ring of receives that are always posted; bulk data has the tag that its receiver chose.
#include <array>
#include <atomic>
#include <mutex>

#include "stretto/detail/mpi_bootstrap.hpp"
#include "support/raise.hpp"
#include "support/transport_table.hpp"
#include "transports/mpi/host.hpp"
#include "transports/packets/endpoint.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t eager_bytes = 32 * kib;
constexpr int frame_tag = 0;
// Many, because MPI searches the frames that are left for every bulk receive.
constexpr std::size_t most_frames_a_turn = 16384;

/// MPI_Finalize has begun. A program may call it with communicators, and a progress thread, alive.
std::atomic<bool> is_finalized = false;

/// Makes one checked MPI call at a time, so that MPI_THREAD_SERIALIZED is enough.
template <class... Params, class... Args>
void call_mpi(const char* name, int (*function)(Params...), Args... args) {
  check_mpi(
      [&] {
        const std::scoped_lock lock(mpi_mutex());
        if (is_finalized) raise(ErrorCode::system, "MPI has been finalized");
        return function(args...);
      }(),
      name);
}

void watch_for_finalize() {
  // The attributes of MPI_COMM_SELF are the first thing that MPI_Finalize deletes.
  const auto on_delete = [](MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
    const std::scoped_lock lock(mpi_mutex());
    is_finalized = true;
    return MPI_SUCCESS;
  };
  int key = 0;
  call_mpi("MPI_Comm_create_keyval", PMPI_Comm_create_keyval, MPI_COMM_NULL_COPY_FN, +on_delete,
           &key, nullptr);
  call_mpi("MPI_Comm_set_attr", PMPI_Comm_set_attr, MPI_COMM_SELF, key, nullptr);
}

class MpiEndpoint final : public PacketEndpoint {
 public:
  MpiEndpoint(const stretto_host& host, const stretto_roster& roster)
      : PacketEndpoint(
            host, roster,
            {.longest_payload = eager_bytes, .has_connections = false, .reaches_all_peers = true}) {
    receive_in_bulk();
    if (roster.mpi_communicator == nullptr) {
      raise(ErrorCode::unavailable, "it needs a communicator from world() or adopt()");
    }
    use_loaded_mpi();
    gather_from(roster, 0);  // fails if another rank has, for which MPI would wait for ever
    static std::once_flag once;
    std::call_once(once, watch_for_finalize);
    MPI_Request request = MPI_REQUEST_NULL;
    call_mpi("MPI_Comm_idup", PMPI_Comm_idup, MPI_Comm_f2c(*roster.mpi_communicator), &comm_,
             &request);
    // No timeout: every rank has just been heard from, and the request cannot be abandoned.
    poll_mpi({.timeout = std::chrono::seconds(0)}, [&] {
      int has_ended = 0;
      check_mpi(PMPI_Test(&request, &has_ended, MPI_STATUS_IGNORE), "MPI_Test");
      return has_ended != 0;
    });
    call_mpi("MPI_Comm_set_errhandler", PMPI_Comm_set_errhandler, comm_, MPI_ERRORS_RETURN);
    for (Slot& slot : ring_) post(slot);
  }

  ~MpiEndpoint() override {
    if (is_finalized) return;
    explaining(host(), [&] {
      for (Slot& slot : ring_) {
        if (slot.request == MPI_REQUEST_NULL) continue;
        call_mpi("MPI_Cancel", PMPI_Cancel, &slot.request);
        discard(slot.request);
        if (slot.request != MPI_REQUEST_NULL) slot.memory.leak();
      }
      abandon_requests([](Handle handle) {
        MPI_Request request = request_of(handle);
        discard(request);
      });
      // MPI reuses a freed communicator's context, and would deliver late frames to its successor.
      if (have_all_peers_left()) call_mpi("MPI_Comm_free", PMPI_Comm_free, &comm_);
      return STRETTO_DONE;
    });
  }

 private:
  /// A receive for one frame.
  struct Slot {
    MPI_Request request = MPI_REQUEST_NULL;
    Scratch memory;
  };

  // MPI_Request is a pointer or an int.
  static Handle handle_of(MPI_Request request) {
    Handle handle = 0;
    std::memcpy(&handle, &request, sizeof(MPI_Request));
    return handle;
  }
  static MPI_Request request_of(Handle handle) {
    MPI_Request request = MPI_REQUEST_NULL;
    std::memcpy(&request, &handle, sizeof(MPI_Request));
    return request;
  }

  /// Leaves `request` null if it has ended. Otherwise MPI may still use its memory.
  static void discard(MPI_Request& request) {
    int has_ended = 0;
    call_mpi("MPI_Test", PMPI_Test, &request, &has_ended, MPI_STATUS_IGNORE);
    MPI_Request copy = request;
    if (has_ended == 0) call_mpi("MPI_Request_free", PMPI_Request_free, &copy);
  }

  Handle start_receive(int peer, int tag, void* data, std::size_t bytes) {
    MPI_Request request = MPI_REQUEST_NULL;
    call_mpi("MPI_Irecv", PMPI_Irecv, data, static_cast<int>(bytes), MPI_BYTE, peer, tag, comm_,
             &request);
    return handle_of(request);
  }

  void post(Slot& slot) {
    constexpr std::size_t bytes = sizeof(Frame) + eager_bytes;
    slot.request =
        request_of(start_receive(MPI_ANY_SOURCE, frame_tag, slot.memory.reserve(bytes), bytes));
  }

  Handle start_frame(int peer, const Frame& frame, std::size_t bytes) override {
    return start_bulk_send(peer, frame_tag, &frame, sizeof frame + bytes);
  }

  Handle start_bulk_send(int peer, std::uint32_t tag, const void* data,
                         std::size_t bytes) override {
    MPI_Request request = MPI_REQUEST_NULL;
    call_mpi("MPI_Isend", PMPI_Isend, data, static_cast<int>(bytes), MPI_BYTE, peer,
             static_cast<int>(tag), comm_, &request);
    return handle_of(request);
  }

  Handle start_bulk_receive(int peer, std::uint32_t tag, void* data, std::size_t bytes) override {
    return start_receive(peer, static_cast<int>(tag), data, bytes);
  }

  Outcome test(Handle handle) override {
    MPI_Request request = request_of(handle);
    MPI_Status status{};
    int has_ended = 0;
    call_mpi("MPI_Test", PMPI_Test, &request, &has_ended, &status);
    if (has_ended == 0) return Outcome::pending;
    int was_cancelled = 0;
    call_mpi("MPI_Test_cancelled", PMPI_Test_cancelled, &status, &was_cancelled);
    return was_cancelled != 0 ? Outcome::failed : Outcome::done;
  }

  void cancel_receive(Handle handle) override {
    MPI_Request request = request_of(handle);
    call_mpi("MPI_Cancel", PMPI_Cancel, &request);
  }

  bool poll() override {
    std::size_t landed = 0;
    while (landed < most_frames_a_turn && take_frame()) ++landed;
    return landed != 0;
  }

  bool take_frame() {
    Slot& slot = ring_[next_];
    MPI_Status status{};
    int has_landed = 0;
    call_mpi("MPI_Test", PMPI_Test, &slot.request, &has_landed, &status);
    if (has_landed == 0) return false;
    int bytes = 0;
    call_mpi("MPI_Get_count", PMPI_Get_count, &status, MPI_BYTE, &bytes);
    if (bytes < static_cast<int>(sizeof(Frame))) refuse_frame();
    Frame frame;
    std::memcpy(&frame, slot.memory.data(), sizeof frame);
    on_frame(frame, slot.memory.data() + sizeof frame, bytes - sizeof frame);
    post(slot);
    next_ = (next_ + 1) % ring_.size();
    return true;
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  std::array<Slot, 16> ring_;
  std::size_t next_ = 0;
};

}  // namespace
}  // namespace stretto::detail

const stretto_transport* stretto_transport_table() {
  using namespace stretto::detail;
  static const stretto_transport table = [] {
    stretto_transport entries = packet_table<MpiEndpoint>("mpi");
    entries.eager_bytes = eager_bytes;
    entries.latency_seconds = 4e-6;
    entries.bytes_per_second = 4e9;
    return entries;
  }();
  return &table;
}
