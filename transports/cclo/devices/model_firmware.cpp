#include "transports/cclo/devices/model_firmware.hpp"

#include <algorithm>

#include "support/bytes.hpp"

namespace stretto::detail::fpga {
namespace {

using Kind = Place::Kind;

class Planner {
 public:
  Planner(const EngineCall& call, const FirmwareState& state)
      : call_(call),
        state_(state),
        count_(call.count),
        size_(state.size),
        rank_(state.rank),
        segment_(state.buffer_bytes / state.arithmetic.element_bytes) {}

  std::vector<Move> plan() {
    check();
    const bool is_root = rank_ == call_.peer;
    const bool is_reduction = call_.opcode == Opcode::reduce || call_.opcode >= Opcode::all_reduce;
    switch (size_ == 1 && is_reduction ? Opcode::copy : call_.opcode) {
      case Opcode::copy: in_segments([&](auto at, auto n) { add(a(at), {}, c(at), n); }); break;
      case Opcode::combine:
        in_segments([&](auto at, auto n) { add(a(at), b(at), c(at), n); });
        break;
      case Opcode::send: send(); break;
      case Opcode::recv:
        in_segments([&](auto at, auto n) { add({}, peer(call_.peer), c(at), n, call_.tag); });
        break;
      case Opcode::bcast: bcast(is_root); break;
      case Opcode::scatter: scatter(is_root); break;
      case Opcode::gather: gather(is_root); break;
      case Opcode::reduce:
        add(a(0), back(1) == call_.peer ? Place{} : previous(), is_root ? c(0) : next(), count_);
        break;
      case Opcode::all_gather:
        add(a(0), {}, c(rank_ * count_), count_);
        add(a(0), {}, next(), count_);
        pass_round(0, rank_, count_, count_);
        break;
      case Opcode::reduce_scatter: reduce_round(0, back(1), count_, count_, c(0)); break;
      default: all_reduce(); break;
    }
    return std::move(moves_);
  }

 private:
  void check() const {
    const Opcode opcode = call_.opcode;
    if (opcode > Opcode::reduce_scatter) defect("barrier and all-to-all hang without RDMA");
    const bool has_peer = opcode >= Opcode::send && opcode <= Opcode::reduce;
    if (has_peer && call_.peer >= size_) defect("rank {} is not in the communicator", call_.peer);
    if (call_.streams > (cclo::a_is_stream | cclo::c_is_stream)) defect("it has no host memory");
    if (call_.streams != 0 && opcode >= Opcode::bcast && opcode != Opcode::reduce) {
      defect("of the collectives, only reduce takes streams");
    }
    if (opcode >= Opcode::send && call_.compression == 0 && call_.streams == 0 &&
        count_ * state_.arithmetic.element_bytes > state_.eager_limit) {
      defect("a call over the eager limit hangs without RDMA");
    }
    if (opcode == Opcode::send && call_.peer == rank_ && !is_put()) {
      defect("a send to the sender's own rank writes to address 0");
    }
    if ((opcode == Opcode::send || opcode == Opcode::recv) && is_put() &&
        call_.tag >= cclo::stream_count) {
      defect("stream id {} would be routed elsewhere", call_.tag);
    }
    if (opcode == Opcode::bcast && call_.peer == size_ - 1 && count_ > segment_) {
      defect("a bcast of several pieces from the last rank repeats the first");
    }
  }

  [[nodiscard]] bool is_put() const { return (call_.streams & cclo::c_is_stream) != 0; }

  [[nodiscard]] Place place(std::uint64_t base, std::size_t at, std::uint32_t narrow_bit,
                            std::uint32_t stream_bit = 0) const {
    const bool is_narrow = (call_.compression & narrow_bit) != 0;
    const ArithmeticRecord& record = state_.arithmetic;
    return {(call_.streams & stream_bit) != 0 ? Kind::kernel : Kind::memory,
            base + at * (is_narrow ? record.narrow_bytes : record.element_bytes), is_narrow};
  }
  [[nodiscard]] Place a(std::size_t at) const {
    return place(call_.a, at, cclo::narrow_a, cclo::a_is_stream);
  }
  [[nodiscard]] Place b(std::size_t at) const { return place(call_.b, at, cclo::narrow_b); }
  [[nodiscard]] Place c(std::size_t at) const {
    return place(call_.c, at, cclo::narrow_c, cclo::c_is_stream);
  }
  [[nodiscard]] Place peer(std::size_t rank, Kind kind = Kind::peer) const {
    return {kind, rank, (call_.compression & cclo::narrow_wire) != 0};
  }
  [[nodiscard]] std::size_t back(std::size_t steps) const { return behind(rank_, steps); }
  [[nodiscard]] std::size_t behind(std::size_t rank, std::size_t steps) const {
    return (rank + size_ - steps) % size_;
  }
  [[nodiscard]] Place previous() const { return peer(back(1)); }
  [[nodiscard]] Place next() const { return peer((rank_ + 1) % size_); }

  void add(Place left, Place right, Place result, std::size_t count, std::uint32_t tag = untagged) {
    if (count != 0) moves_.push_back({left, right, result, static_cast<std::uint32_t>(count), tag});
  }

  template <class Visit>
  void in_segments(Visit visit, std::size_t segment = 0) {
    if (segment == 0) segment = segment_;
    for (std::size_t at = 0; at < count_; at += segment) visit(at, std::min(segment, count_ - at));
  }

  void send() {
    const Place target = peer(call_.peer, is_put() ? Kind::peers_kernel : Kind::peer);
    in_segments([&](auto at, auto n) { add(a(at), {}, target, n, call_.tag); });
  }

  void bcast(bool is_root) {
    in_segments([&](auto at, auto n) {
      if (!is_root) add({}, peer(call_.peer), place(call_.a, at, cclo::narrow_c), n);
      for (std::size_t rank = 0; is_root && rank < size_; ++rank) {
        if (rank != rank_) add(a(at), {}, peer(rank), n);
      }
    });
  }

  void scatter(bool is_root) {
    if (!is_root) add({}, peer(call_.peer), c(0), count_);
    for (std::size_t rank = 0; is_root && rank < size_; ++rank) {
      add(a(rank * count_), {}, rank == rank_ ? c(0) : peer(rank), count_);
    }
  }

  /// Blocks are handed up the ring to the root.
  void gather(bool is_root) {
    add(a(0), {}, is_root ? c(rank_ * count_) : next(), count_);
    for (std::size_t step = 1; step < (is_root ? size_ : back(call_.peer)); ++step) {
      add({}, previous(), is_root ? c(back(step) * count_) : next(), count_);
    }
  }

  // A ring's chunks lie `bulk` apart from `start`, and the last holds `tail` elements.

  /// Starts with chunk `first`, and ends with the one after it, wholly reduced.
  void reduce_round(std::size_t start, std::size_t first, std::size_t bulk, std::size_t tail,
                    Place result) {
    for (std::size_t step = 0; step < size_; ++step) {
      const std::size_t chunk = behind(first, step);
      add(a(start + chunk * bulk), step == 0 ? Place{} : previous(),
          step + 1 < size_ ? next() : result, chunk + 1 == size_ ? tail : bulk);
    }
  }

  /// Receives the chunks before `own` into C, and passes on all but the last.
  void pass_round(std::size_t start, std::size_t own, std::size_t bulk, std::size_t tail) {
    for (std::size_t step = 1; step < size_; ++step) {
      const std::size_t chunk = behind(own, step);
      const std::size_t count = chunk + 1 == size_ ? tail : bulk;
      add({}, previous(), c(start + chunk * bulk), count);
      if (step + 1 < size_) add(c(start + chunk * bulk), {}, next(), count);
    }
  }

  void all_reduce() {
    in_segments(
        [&](std::size_t start, std::size_t count) {
          const std::size_t bulk = divide_up(count, size_);
          if (bulk * (size_ - 1) >= count) {
            defect("an all-reduce hangs on a piece of {} elements for {} ranks", count, size_);
          }
          const std::size_t tail = count - bulk * (size_ - 1);
          const std::size_t own = (rank_ + 1) % size_;
          reduce_round(start, rank_, bulk, tail, c(start + own * bulk));
          add(c(start + own * bulk), {}, next(), own + 1 == size_ ? tail : bulk);
          pass_round(start, own, bulk, tail);
        },
        segment_ - segment_ % size_);
  }

  const EngineCall& call_;
  const FirmwareState& state_;
  std::size_t count_;
  std::size_t size_;
  std::size_t rank_;
  std::size_t segment_;  // the elements that fill a receive buffer
  std::vector<Move> moves_;
};

}  // namespace

std::vector<Move> moves_for(const EngineCall& call, const FirmwareState& state) {
  return Planner(call, state).plan();
}

}  // namespace stretto::detail::fpga
