// The barest way for two processes to do each operation: a ring of slots in shared memory each way,
// with no header, no matching, no check and no deadline. floor_search.hpp finds its best variants.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>

#include "bench/floor_copy.hpp"
#include "bench/stretto_contender.hpp"
#include "support/file_descriptor.hpp"

namespace bench {

struct FloorVariant {
  Stores to_ring = Stores::memcpy;
  Stores to_output = Stores::memcpy;
  std::size_t piece_bytes = 32 << 10;
  std::size_t ring_bytes = 1 << 20;
  /// The ranks trade rings after each lap, so that each writes to lines that it read last and may
  /// still hold. Both must send equal amounts.
  bool trades_rings = false;

  bool operator==(const FloorVariant&) const = default;
};

class FloorContender : public StrettoContender {
 public:
  static constexpr std::size_t most_ring_bytes = 4 << 20;

  FloorContender(stretto::Communicator& comm, const std::string& shared_file)
      : StrettoContender(comm), rank_(comm.rank()) {
    if (comm.size() != 2) throw std::runtime_error("the floor is for two ranks");
    constexpr std::size_t bytes = 2 * sizeof(Ring);
    const stretto::detail::FileDescriptor file(open(shared_file.c_str(), O_RDWR | O_CREAT, 0600));
    void* memory =
        file && ftruncate(file.get(), bytes) == 0
            ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get(), 0)
            : MAP_FAILED;
    if (memory == MAP_FAILED) throw std::runtime_error("cannot map " + shared_file);
    outgoing_ = static_cast<Ring*>(memory) + rank_;
    incoming_ = static_cast<Ring*>(memory) + (1 - rank_);
  }

  /// The most bytes that a call sends one way.
  static std::size_t message_bytes(const Case& which) {
    return std::max(which.block_count(0, 0), std::size_t{1}) * sizeof(float);
  }

  /// To trade rings, a rank must never put more than a lap of pieces ahead of those it has taken.
  static bool can_run(const FloorVariant& variant, const Case& which) {
    const Op op = which.op;
    if (!variant.trades_rings) return true;
    if (op == Op::ping_pong) {
      return message_bytes(which) <= slots_of(variant, which) * piece_bytes_of(variant, which);
    }
    return op == Op::all_reduce || op == Op::reduce_scatter || op == Op::all_gather ||
           op == Op::barrier || op == Op::send_recv || with_equal_blocks(op) == Op::all_to_all;
  }

  /// Collective. Lays the rings out for calls of `work`, which is out of place.
  void prepare(const FloorVariant& variant, Workload<float>& work) {
    variant_ = variant;
    const std::size_t piece_bytes = piece_bytes_of(variant, work.which());
    piece_ = piece_bytes / sizeof(float);
    // A short piece starts in its flag's cache line, and a long one is aligned.
    data_offset_ = piece_bytes <= 1024 && variant.to_ring != Stores::streaming ? sizeof(Flag) : 64;
    slot_bytes_ = (data_offset_ + piece_bytes + 127) / 128 * 128;
    slots_ = slots_of(variant, work.which());
    duties_ = duties_for(work);
    barrier();
    for (std::size_t index = 0; index < slots_; ++index) flag(*outgoing_, index) = 0;
    outgoing_->taken = put_ = known_taken_ = taken_ = 0;
    barrier();
  }

  void call(Workload<float>& work) {
    if (work.which().op == Op::barrier) {
      put({});
      take({}, nullptr);
    } else if (work.which().op == Op::ping_pong) {
      perform(rank_ == 0 ? Duties{.sent = work.in} : Duties{.received = work.out});
      perform(rank_ == 0 ? Duties{.received = work.out} : Duties{.sent = work.out});
    } else {
      perform(duties_);
    }
  }

 private:
  using Floats = std::span<float>;
  /// The number of the piece that a slot holds, from 1.
  using Flag = std::atomic<std::uint64_t>;
  static constexpr std::size_t most_slots = 256;

  struct Ring {
    alignas(128) Flag taken;
    alignas(128) std::array<std::byte, most_ring_bytes + most_slots * 256> slots;
  };

  /// One rank's share of a call.
  struct Duties {
    Floats sent = {};
    Floats received = {};
    const float* addend = nullptr;  // to what is received
    Floats kept = {};               // input that goes to this rank's own output
    float* kept_at = nullptr;
  };

  static std::size_t piece_bytes_of(const FloorVariant& variant, const Case& which) {
    return std::min(variant.piece_bytes, message_bytes(which));
  }
  static std::size_t slots_of(const FloorVariant& variant, const Case& which) {
    const std::size_t fitting = variant.ring_bytes / piece_bytes_of(variant, which);
    return std::bit_floor(std::clamp<std::size_t>(fitting, 4, most_slots));
  }

  [[nodiscard]] Duties duties_for(Workload<float>& work) const {
    const Case& which = work.which();
    const auto block = [&](Floats buffer, int index) {
      return buffer.subspan(which.block_offset(rank_, index), which.block_count(rank_, index));
    };
    const Floats in = work.in;
    const Floats out = work.out;
    const int peer = 1 - rank_;
    const bool is_root = rank_ == 0;
    switch (with_equal_blocks(which.op)) {
      case Op::all_reduce: return {in, out, in.data()};
      case Op::reduce: return is_root ? Duties{{}, out, in.data()} : Duties{in};
      case Op::reduce_scatter: return {block(in, peer), out, block(in, rank_).data()};
      case Op::scan:
        return is_root ? Duties{in, {}, {}, in, out.data()} : Duties{{}, out, in.data()};
      case Op::exclusive_scan:
      case Op::bcast: return is_root ? Duties{in} : Duties{{}, out};
      case Op::scatter:
        return is_root ? Duties{block(in, peer), {}, {}, block(in, 0), out.data()}
                       : Duties{{}, out};
      case Op::gather:
        return is_root ? Duties{{}, block(out, peer), {}, in, out.data()} : Duties{in};
      case Op::all_gather: return {in, block(out, peer), {}, in, block(out, rank_).data()};
      case Op::all_to_all:
        return {block(in, peer), block(out, peer), {}, block(in, rank_), block(out, rank_).data()};
      default: return {in, out};
    }
  }

  /// A rank that also sends takes each piece one turn late, so that it need not wait for it.
  void perform(const Duties& duties) {
    const auto piece = [&](Floats whole, std::size_t at) {
      return whole.subspan(at, std::min(piece_, whole.size() - at));
    };
    const std::size_t lag = duties.sent.empty() ? 0 : piece_;
    const std::size_t end =
        std::max({duties.sent.size(), duties.kept.size(), duties.received.size() + lag});
    for (std::size_t at = 0; at < end; at += piece_) {
      if (at < duties.sent.size()) put(piece(duties.sent, at));
      if (at < duties.kept.size()) {
        const Floats kept = piece(duties.kept, at);
        copy_floats(duties.kept_at + at, kept.data(), nullptr, kept.size(), variant_.to_output);
      }
      if (at >= lag && at - lag < duties.received.size()) {
        take(piece(duties.received, at - lag),
             duties.addend == nullptr ? nullptr : duties.addend + at - lag);
      }
    }
  }

  void put(Floats piece) {
    // A traded slot is one that this rank has emptied itself.
    while (!variant_.trades_rings && put_ - known_taken_ == slots_) {
      known_taken_ = outgoing_->taken.load(std::memory_order_acquire);
    }
    Ring& ring = is_traded(put_) ? *incoming_ : *outgoing_;
    if (!piece.empty()) {
      copy_floats(data(ring, put_), piece.data(), nullptr, piece.size(), variant_.to_ring);
    }
    flag(ring, put_).store(put_ + 1, std::memory_order_release);
    ++put_;
  }

  void take(Floats piece, const float* addend) {
    Ring& ring = is_traded(taken_) ? *outgoing_ : *incoming_;
    while (flag(ring, taken_).load(std::memory_order_acquire) != taken_ + 1) {
    }
    if (!piece.empty()) {
      copy_floats(piece.data(), data(ring, taken_), addend, piece.size(), variant_.to_output);
    }
    incoming_->taken.store(++taken_, std::memory_order_release);
  }

  [[nodiscard]] bool is_traded(std::uint64_t piece) const {
    return variant_.trades_rings && (piece & slots_) != 0;
  }
  std::byte* slot(Ring& ring, std::uint64_t piece) const {
    return &ring.slots[(piece & (slots_ - 1)) * slot_bytes_];
  }
  Flag& flag(Ring& ring, std::uint64_t piece) const {
    return *reinterpret_cast<Flag*>(slot(ring, piece));
  }
  float* data(Ring& ring, std::uint64_t piece) const {
    return reinterpret_cast<float*>(slot(ring, piece) + data_offset_);
  }

  int rank_;
  Ring* outgoing_;
  Ring* incoming_;
  FloorVariant variant_;
  Duties duties_;
  std::size_t piece_ = 0;  // in floats
  std::size_t data_offset_ = 0;
  std::size_t slot_bytes_ = 0;
  std::size_t slots_ = 0;
  std::uint64_t put_ = 0;
  std::uint64_t known_taken_ = 0;
  std::uint64_t taken_ = 0;
};

}  // namespace bench
