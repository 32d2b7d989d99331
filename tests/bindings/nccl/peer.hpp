// A rank of an NCCL program. Only its memory, stream and graphs come from Stretto itself.
#pragma once

#include <thread>

#include "bindings/nccl/api.hpp"
#include "collectives/devices/loader.hpp"
#include "support/gpu_program.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"

namespace test {

/// Throws, so that a rank does not go on to wait for its peers.
inline void ok(ncclResult_t result) {
  if (result != ncclSuccess)
    throw std::runtime_error("result " + std::to_string(result) + ", " + ncclGetLastError(nullptr));
}

/// Succeeds if `result` is the expected one, and the last error holds `words`.
inline testing::AssertionResult is_error(ncclResult_t result, ncclResult_t expected,
                                         const std::string& words) {
  const std::string text = ncclGetLastError(nullptr);
  if (result == expected && text.find(words) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "result " << result << ", " << text;
}

inline ncclConfig_t config_with(int blocking) {
  return {sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, blocking};
}

inline ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclInternalError;
  ok(ncclCommGetAsyncError(comm, &state));
  return state;
}

/// As a watchdog does.
inline ncclResult_t next_state(ncclComm_t comm, ncclResult_t present) {
  while (state_of(comm) == present) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return state_of(comm);
}

inline ncclUniqueId new_id() {
  ncclUniqueId id{};
  ok(ncclGetUniqueId(&id));
  return id;
}

class Peer {
 public:
  explicit Peer(int own_rank = 0, int ranks = 1) : rank(own_rank), size(ranks) {}

  [[nodiscard]] void* stream() const { return stream_.native(); }
  void synchronize() const { stream_.synchronize(); }

  /// A copy on the device, aligned only to `alignment`. Freeing would wait for other ranks'
  /// kernels, so all come from one buffer, which is used round and round.
  std::byte* upload(const Bytes& bytes, std::size_t alignment = 8) {
    if (used_ + bytes.size() + 512 > arena_.size()) used_ = 0;
    const std::size_t start = (used_ / 256 + 1) * 256 + rank % 3 * alignment;
    used_ = start + bytes.size();
    store(arena_.data() + start, bytes);
    return arena_.data() + start;
  }

  void store(std::byte* address, const Bytes& bytes) {
    copier_.on(stream_).copy(bytes, stretto::DeviceSpan(address, bytes.size()));
  }

  Bytes download(const std::byte* address, std::size_t length) {
    Bytes bytes(length);
    synchronize();
    copier_.on(stream_).copy(stretto::DeviceSpan(address, length), bytes);
    return bytes;
  }

  /// Captures the calls in a graph, and returns what launches it.
  std::function<void()> capture(const std::function<void()>& calls) const {
    auto& program = stretto::detail::require_gpu().program();
    const stretto::detail::GpuStream own{0, stream()};
    return
        [&program, own, graph = program.capture(own, calls)] { program.replay(own, graph.get()); };
  }

  static Bytes bytes_of(int value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    return {bytes.begin(), bytes.end()};
  }
  std::byte* upload_int(int value) { return upload(bytes_of(value)); }
  int download_int(const std::byte* address) {
    int value = 0;
    std::memcpy(&value, download(address, sizeof value).data(), sizeof value);
    return value;
  }

  ncclResult_t enqueue_sum(ncclComm_t among, std::byte* data, std::size_t count = 1) const {
    return ncclAllReduce(data, data, count, ncclInt32, ncclSum, among, stream());
  }

  /// A bit for each rank of the job that is in the communicator.
  int members_of(ncclComm_t among) {
    std::byte* data = upload_int(1 << rank);
    ok(enqueue_sum(among, data));
    return download_int(data);
  }

  int rank;
  int size;
  ncclComm_t comm = nullptr;
  /// Without NCCL. Only where ranks are processes.
  std::function<void()> barrier;
  std::function<ncclUniqueId()> share_new_id;

 private:
  Communicator copier_{stretto::Bootstrap{}};
  stretto::DeviceStream stream_;
  stretto::DeviceBuffer<std::byte> arena_{std::size_t{16} << 20U};
  std::size_t used_ = 0;
};

using PeerBody = std::function<void(Peer&)>;

/// A body that ends the communicator itself sets it to null.
inline void run_with_communicator(Peer& peer, const ncclUniqueId& id, const PeerBody& body) {
  ok(ncclCommInitRank(&peer.comm, peer.size, id, peer.rank));
  body(peer);
  ok(ncclCommDestroy(peer.comm));
}

/// The peers have no communicator yet.
inline void on_bare_processes(int size, const PeerBody& body, int casualties = 0) {
  Job job(size);
  job.run_raw(
      [&](int rank) {
        const auto first_of = [&](const ncclUniqueId& own) {
          std::vector<ncclUniqueId> all(size);
          job.bootstrap(rank).all_gather(std::as_bytes(std::span(&own, 1)),
                                         std::as_writable_bytes(std::span(all)));
          return all[0];
        };
        Peer peer(rank, size);
        peer.barrier = [&] { first_of({}); };
        peer.share_new_id = [&] { return first_of(rank == 0 ? new_id() : ncclUniqueId{}); };
        body(peer);
      },
      casualties);
}

inline void on_processes(int size, const PeerBody& body, int casualties = 0) {
  on_bare_processes(
      size, [&](Peer& peer) { run_with_communicator(peer, peer.share_new_id(), body); },
      casualties);
}

inline std::vector<Peer> make_peers(int size) {
  std::vector<Peer> peers;
  peers.reserve(size);
  for (int rank = 0; rank < size; ++rank) peers.emplace_back(rank, size);
  return peers;
}

inline void on_threads(int size, const PeerBody& body) {
  in_child([&] {
    const ncclUniqueId id = new_id();
    std::vector<Peer> peers = make_peers(size);
    std::vector<std::jthread> threads;
    threads.reserve(size);
    for (Peer& peer : peers) threads.emplace_back([&] { run_with_communicator(peer, id, body); });
  });
}

class NcclTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!is_gpu_run()) GTEST_SKIP() << "needs STRETTO_TRANSPORT=hip";
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  }
};

}  // namespace test
