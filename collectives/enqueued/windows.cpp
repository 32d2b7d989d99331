#include "collectives/enqueued/windows.hpp"

#include <algorithm>
#include <atomic>

#include "collectives/devices/loader.hpp"
#include "support/bytes.hpp"
#include "support/raise.hpp"
#include "support/system.hpp"

namespace stretto::detail::enqueued {

/// Where a rank runs.
struct Seat {
  std::uint64_t process;
  std::uint64_t identity;  // of the device
  std::uint64_t device_bytes;
  std::int64_t device;
  std::uint64_t serial;  // among the process's windows
};

namespace {

/// How the others can reach a rank's window.
struct Address {
  const std::shared_ptr<void>* in_process;
  MemoryHandle handle;
  std::uint64_t has_handle;
};

template <class T>
std::vector<T> gather_from_all(Communicator& comm, const T& own) {
  std::vector<T> all(comm.size());
  comm.all_gather(std::span(&own, 1), all);
  return all;
}

std::size_t budget_for(std::size_t most_bytes, const std::vector<Seat>& seats) {
  const std::size_t smallest = std::ranges::min(seats, {}, &Seat::device_bytes).device_bytes;
  return std::min(most_bytes, smallest / 256);
}

Runtime::Card prepare_card(int device) {
  if (!require_gpu().has_kernels(device)) {
    raise(ErrorCode::unavailable,
          "enqueued calls need kernels, and none were built for {}; add its architecture to "
          "-Dnvidia_architectures or -Damd_architectures",
          require_gpu().devices().at(device).name);
  }
  return require_gpu().enqueuing().prepare(device);
}

}  // namespace

Windows::Windows(Communicator& comm, int own_device, bool is_on_one_host)
    : device(own_device), card(prepare_card(own_device)) {
  Gpu& gpu = require_gpu();
  stream = gpu.create_stream(device);
  counters = gpu.allocate(device, sizeof(Counters));
  clear(counters.get(), sizeof(Counters));

  static std::atomic<std::uint64_t> last_serial = 0;
  const Seat seat{process_id(), gpu.identity(device), gpu.devices().at(device).bytes, device,
                  ++last_serial};
  const std::vector<Seat> seats = gather_from_all(comm, seat);
  name = {seats[0].process, seats[0].serial};
  most_blocks = 2 * card.multiprocessors;
  if (!is_on_one_host || comm.size() > most_pairs || !share_on_devices(comm, seats))
    use_host(comm, seats);
  panel = panels ? panels->own() : std::make_shared<Panel>();
  panel_on_device = gpu.enqueuing().expose(device, panel.get(), sizeof(Panel));
  if (method == Method::host) return;
  const auto neighbours =
      static_cast<int>(std::ranges::count(seats, seat.identity, &Seat::identity));
  is_on_one_device = neighbours == comm.size();
  if (method != Method::kernels) return;
  can_lend = is_on_one_device;
  // All the blocks that wait for each other must run at once. A card of one's own is needed for the
  // program's kernels too, and a few blocks fill the links.
  most_blocks = neighbours == 1 && !is_on_one_device
                    ? std::min(card.multiprocessors, 32)
                    : std::max(card.multiprocessors / neighbours, 1);
}

void Windows::lay_out_depot(std::size_t most_bytes, const std::vector<Seat>& seats) {
  const std::size_t grains = budget_for(most_bytes, seats) / 2 / piece_grain;
  piece_bytes = std::max(grains, seats.size()) * piece_grain;
  half_bytes = piece_bytes + seats.size() * sizeof(Label);
  lane_stride = sizeof(Slips);
}

void Windows::lay_out_lanes(std::size_t most_bytes, const std::vector<Seat>& seats) {
  const std::size_t grains = budget_for(most_bytes, seats) / 2 / seats.size() / piece_grain;
  piece_bytes = std::max(grains, std::size_t{1}) * piece_grain;
  slot_stride = method == Method::host ? 0 : sizeof(Label) + piece_bytes;
  lane_stride = sizeof(Mail) + sizeof(Label) + piece_bytes + slot_stride;
}

bool Windows::share_on_devices(Communicator& comm, const std::vector<Seat>& seats) {
  Gpu& gpu = require_gpu();
  const int size = comm.size();
  const bool take_turns = std::ranges::any_of(seats, [&](const Seat& one) {
    return std::ranges::any_of(seats, [&](const Seat& other) {
      return one.identity == other.identity && one.process != other.process;
    });
  });
  method = take_turns ? Method::streams : Method::kernels;
  if (take_turns) {
    panels = Panels::share(comm);
    if (!panels) return false;
  }
  // Where a round may cost each rank a turn on the card, long pieces are worth more memory.
  take_turns ? lay_out_depot(256 * mib, seats) : lay_out_lanes(64 * mib, seats);
  own = gpu.allocate(device, size * lane_stride + 2 * half_bytes);
  for (int peer = 0; peer < size; ++peer)
    clear(inbox(peer), take_turns ? sizeof(Slips) : sizeof(Mail));

  const std::uint64_t process = process_id();
  std::optional<MemoryHandle> handle;
  if (std::ranges::count(seats, process, &Seat::process) != size)
    handle = gpu.share(gpu.locate(own.get()));
  const std::vector<Address> addresses =
      gather_from_all(comm, Address{&own, handle.value_or(MemoryHandle()), handle ? 1U : 0U});
  std::array reaches_all{true};
  for (int peer = 0; peer < size && reaches_all[0]; ++peer) {
    std::shared_ptr<void> window;
    if (seats[peer].process != process) {
      if (addresses[peer].has_handle != 0) window = gpu.map(device, addresses[peer].handle);
    } else if (seats[peer].device == device ||
               gpu.connect(device, static_cast<int>(seats[peer].device))) {
      window = *addresses[peer].in_process;
    }
    reaches_all[0] = window != nullptr;
    if (window == nullptr) break;
    outboxes.push_back(static_cast<char*>(window.get()) + comm.rank() * lane_stride);
    others.push_back(std::move(window));
  }
  comm.all_reduce(reaches_all, logical_and);
  is_exported = reaches_all[0] && handle;
  if (reaches_all[0]) return true;
  outboxes.clear();
  others.clear();
  comm.barrier();  // memory must not be freed while it is mapped
  return false;
}

void Windows::use_host(const Communicator& comm, const std::vector<Seat>& seats) {
  const int size = comm.size();
  method = Method::host;
  panels.reset();
  lay_out_lanes(32 * mib, seats);
  own = require_gpu().allocate_pinned(device, 2 * lane_stride * size);
  if (own == nullptr) raise(ErrorCode::system, "{} bytes cannot be pinned", 2 * lane_stride * size);
  for (int peer = 0; peer < size; ++peer)
    outboxes.push_back(inbox(peer == comm.rank() ? peer : size + peer));
}

void Windows::clear(void* memory, std::size_t bytes) const {
  const std::vector<std::byte> zeros(bytes);
  require_gpu().copy({device, stream.get()}, memory, zeros.data(), bytes);
  require_gpu().synchronize({device, stream.get()});
}

}  // namespace stretto::detail::enqueued
