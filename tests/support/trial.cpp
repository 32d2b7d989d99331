#include "tests/support/trial.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "collectives/devices/loader.hpp"
#include "tests/support/types.hpp"

namespace test {
namespace {

constexpr std::byte filler{0xa5};
constexpr std::size_t guard_bytes = 128;

/// The blocks of one buffer, in elements.
struct Layout {
  std::vector<std::size_t> counts;
  std::vector<std::size_t> offsets;
  std::size_t length = 0;
  bool is_packed = true;

  [[nodiscard]] stretto::Blocks blocks() const {
    return {counts, is_packed ? std::span<const std::size_t>() : offsets};
  }
};

/// Memory with guards, beside an image of what it should hold.
class Arena {
 public:
  /// With a `device`, calls get a copy there.
  Arena(Communicator& comm, bool allocated, std::optional<int> device, GpuAllocator allocate_on_gpu,
        std::size_t bytes, std::size_t shift)
      : expected_(bytes + shift + 2 * guard_bytes, filler), start_(guard_bytes + shift) {
    if (device) {
      device_memory_ = allocate_on_gpu(expected_.size(), *device);
      on_device_ = {static_cast<std::byte*>(device_memory_.get()), expected_.size()};
    }
    if (allocated) {
      shared_ = comm.allocate<std::byte>(expected_.size());
    } else {
      ordinary_.resize(expected_.size());
    }
    memory_ = allocated ? shared_.data() : ordinary_.data();
    std::fill_n(memory_, expected_.size(), filler);
  }

  [[nodiscard]] std::byte* at(std::size_t offset) const { return memory_ + start_ + offset; }
  [[nodiscard]] std::byte* for_call(std::size_t offset) {
    return on_device_.size() != 0 ? on_device_.data() + start_ + offset : at(offset);
  }
  stretto::Request upload(Communicator& comm, const stretto::DeviceStream& stream) {
    return comm.on(stream).async().copy(std::span(memory_, expected_.size()), on_device_);
  }
  void download(Communicator& comm) { comm.copy(on_device_, std::span(memory_, expected_.size())); }

  void expect(std::size_t offset, const Bytes& bytes) {
    std::copy(bytes.begin(), bytes.end(), &expected_[start_ + offset]);
  }
  void write(std::size_t offset, const Bytes& bytes) {
    expect(offset, bytes);
    std::copy(bytes.begin(), bytes.end(), at(offset));
  }
  /// The first wrong byte's offset in the buffer.
  [[nodiscard]] std::optional<std::ptrdiff_t> first_fault() const {
    if (std::memcmp(memory_, expected_.data(), expected_.size()) == 0) return std::nullopt;
    return std::mismatch(expected_.begin(), expected_.end(), memory_).second - at(0);
  }

 private:
  Bytes expected_;
  std::size_t start_;
  Bytes ordinary_;
  stretto::Buffer<std::byte> shared_;
  std::shared_ptr<void> device_memory_;
  stretto::DeviceSpan<std::byte> on_device_;
  std::byte* memory_;
};

template <class Front, class T, class Op>
auto call(Front&& front, const Trial& trial, std::span<const T> in, stretto::Blocks in_blocks,
          std::span<T> out, stretto::Blocks out_blocks, Op op) {
  switch (trial.kind) {
    case STRETTO_BCAST: return front.bcast(out, trial.root);
    case STRETTO_SCATTER: return front.scatter(in, out, trial.root);
    case STRETTO_GATHER: return front.gather(in, out, trial.root);
    case STRETTO_ALL_GATHER: return front.all_gather(in, out);
    case STRETTO_ALL_TO_ALL: return front.all_to_all(in, out);
    case STRETTO_REDUCE: return front.reduce(in, out, op, trial.root);
    case STRETTO_REDUCE_SCATTER: return front.reduce_scatter(in, out, op);
    case STRETTO_ALL_REDUCE: return front.all_reduce(in, out, op);
    case STRETTO_SCAN: return front.scan(in, out, op);
    case STRETTO_EXCLUSIVE_SCAN: return front.exclusive_scan(in, out, op);
    case STRETTO_SCATTER_V: return front.scatter_v(in, in_blocks, out, trial.root);
    case STRETTO_GATHER_V: return front.gather_v(in, out, out_blocks, trial.root);
    case STRETTO_ALL_GATHER_V: return front.all_gather_v(in, out, out_blocks);
    case STRETTO_ALL_TO_ALL_V: return front.all_to_all_v(in, in_blocks, out, out_blocks);
    case STRETTO_REDUCE_SCATTER_V: return front.reduce_scatter_v(in, in_blocks, out, op);
    default: return front.barrier();
  }
}

/// Under STRETTO_ORDER=any, operands must be such that every order gives the reference's bits.
bool depends_on_order(const Trial& trial) {
  const char* order = std::getenv("STRETTO_ORDER");
  return order != nullptr && std::string_view(order) == "any" && reduces(trial.kind) &&
         trial.type >= STRETTO_F16 && trial.type != STRETTO_OPAQUE &&
         trial.op.code != STRETTO_MIN && trial.op.code != STRETTO_MAX;
}

class Run {
 public:
  Run(Communicator& comm, const Trial& trial)
      : comm_(comm), trial_(trial), rank_(comm.rank()), bytes_(size_of(trial.type)) {
    if (depends_on_order(trial) && trial.op.factor != 1) trial_.op.factor = 0.25;
  }

  testing::AssertionResult check() {
    const stretto_kind kind = trial_.kind;
    const bool gives = test::gives(kind, rank_, trial_.root);
    const bool takes = test::takes(kind, rank_, trial_.root);
    const bool wants_in_place =
        trial_.placing == Placing::in_place || (trial_.placing == Placing::mixed && rank_ % 2 == 1);
    const bool in_place = kind == STRETTO_BCAST || (wants_in_place && gives && takes);
    const bool allocated =
        trial_.memory == Memory::allocated || (trial_.memory == Memory::mixed && rank_ % 2 == 0);
    const Layout in =
        lay_out(is_personal(kind), gives, [&](int taker) { return count(rank_, taker); });
    const Layout out =
        lay_out(collects(kind), takes, [&](int giver) { return count(giver, rank_); });

    // A GPU uses vectors only if all buffers are misaligned alike.
    const bool is_even = trial_.on_gpu && trial_.seed % 3 != 2;
    const std::size_t shift = (trial_.seed + (is_even ? 0 : rank_)) % 5 * bytes_;
    const std::optional<int> device = choose_device();
    if (device)
      stream_ = trial_.stream != nullptr ? *trial_.stream : stretto::DeviceStream(*device);
    Arena first(comm_, allocated, device, trial_.allocate_on_gpu,
                std::max(in.length, in_place ? out.length : 0) * bytes_, shift);
    Arena second(comm_, allocated, device, trial_.allocate_on_gpu,
                 in_place ? 0 : out.length * bytes_, is_even ? shift : 2 * shift);
    Arena& output = in_place ? first : second;
    std::size_t in_start = 0;
    std::size_t out_start = 0;
    if (in_place && collects(kind) && !is_personal(kind)) in_start = out.offsets[rank_];
    const bool uses_first_block = kind == STRETTO_REDUCE_SCATTER && trial_.seed % 2 == 1;
    if (in_place && is_personal(kind) && !collects(kind) && !uses_first_block)
      out_start = in.offsets[rank_];

    for (std::size_t block = 0; block < in.counts.size(); ++block) {
      first.write((in_start + in.offsets[block]) * bytes_, data(rank_, static_cast<int>(block)));
    }
    for (std::size_t block = 0; block < out.counts.size(); ++block) {
      output.expect((out_start + out.offsets[block]) * bytes_, result(static_cast<int>(block)));
    }
    // Nothing but the stream puts these before the call.
    std::array<stretto::Request, 2> uploads;
    if (device) uploads = {first.upload(comm_, *stream_), second.upload(comm_, *stream_)};
    choose_operator(device);
    make_call(in.length == 0 ? nullptr : first.for_call(in_start * bytes_), in,
              out.length == 0 ? nullptr : output.for_call(out_start * bytes_), out);

    for (Arena* arena : {&first, &second}) {
      if (device) arena->download(comm_);
      if (const auto fault = arena->first_fault())
        return describe(arena == &output ? "out" : "in", *fault);
    }
    return testing::AssertionSuccess();
  }

 private:
  [[nodiscard]] std::optional<int> choose_device() const {
    if (trial_.enqueuing != nullptr) return trial_.enqueuing_device;
    if (!trial_.on_gpu || (trial_.memory == Memory::mixed && rank_ % 2 == 1)) return std::nullopt;
    static const auto devices = static_cast<int>(stretto::devices().size());
    return trial_.memory == Memory::allocated && devices != 0 ? rank_ % devices : 0;
  }

  /// On a GPU, a weight's address is the device's for every other rank.
  void choose_operator(std::optional<int> device) {
    op_ = trial_.op;
    if (op_.code == STRETTO_WEIGHTED_SUM) op_ = stretto::weighted_sum(weight_of(op_, rank_));
    if (op_.code != STRETTO_WEIGHTED_SUM_AT) return;
    weight_ = weight_element(trial_.type, op_, rank_);
    op_ = stretto::weighted_sum(weight_.data());
    if (!trial_.on_gpu || (trial_.seed / 2 + rank_) % 2 == 0) return;
    weight_on_device_ = stretto::DeviceBuffer<std::byte>(bytes_, device.value_or(0));
    comm_.copy(weight_, weight_on_device_);
    op_ = stretto::weighted_sum(weight_on_device_.data());
  }

  /// Symmetric in all-to-all, so that it can be done in place.
  [[nodiscard]] std::size_t count(int giver, int taker) const {
    if (trial_.kind < STRETTO_SCATTER_V) return trial_.count;
    int key = is_personal(trial_.kind) ? taker : giver;
    if (trial_.kind == STRETTO_ALL_TO_ALL_V) {
      key = trial_.placing == Placing::apart ? giver * 64 + taker : (giver + 1) * (taker + 1);
    }
    const std::uint64_t random = mix(trial_.seed * 4096 + key);
    if (random % 4 < 2) return random % 4 * trial_.count;
    return random / 4 % (trial_.count + 1);
  }

  /// With an odd seed, _v blocks lie backwards, with gaps.
  template <class Count>
  [[nodiscard]] Layout lay_out(bool has_blocks, bool is_used, Count count_of) const {
    const int blocks = has_blocks ? comm_.size() : 1;
    Layout layout;
    layout.is_packed = !has_blocks || trial_.kind < STRETTO_SCATTER_V || trial_.seed % 2 == 0;
    if (!is_used) return layout;
    layout.counts.resize(blocks);
    layout.offsets.resize(blocks);
    for (int step = 0; step < blocks; ++step) {
      const int block = layout.is_packed ? step : blocks - 1 - step;
      layout.counts[block] = count_of(block);
      layout.offsets[block] = layout.length;
      layout.length += layout.counts[block] + (layout.is_packed ? 0 : 2);
    }
    return layout;
  }

  [[nodiscard]] Bytes data(int giver, int taker) const {
    if (!is_personal(trial_.kind)) taker = 0;
    return (depends_on_order(trial_) ? small_whole_floats : random_elements)(
        trial_.type, count(giver, taker), (trial_.seed * 512 + giver) * 512 + taker);
  }

  [[nodiscard]] Bytes result(int block) const {
    if (!reduces(trial_.kind)) {
      return data(collects(trial_.kind) ? block : trial_.root, rank_);
    }
    const bool is_scan = test::is_scan(trial_.kind);
    const int givers = is_scan ? rank_ + (trial_.kind == STRETTO_SCAN ? 1 : 0) : comm_.size();
    if (givers == 0) return {};
    std::vector<Bytes> operands;
    operands.reserve(givers);
    for (int giver = 0; giver < givers; ++giver) operands.push_back(data(giver, rank_));
    return (is_scan ? reference_scan : reference_reduce)(trial_.type, trial_.op, operands);
  }

  void make_call(const void* input, const Layout& in, void* output, const Layout& out) {
    with_type(trial_.type, [&]<class T>(T /*element*/) {
      const auto on = [&](auto&& front) {
        const std::span from(static_cast<const T*>(input), in.length);
        const std::span to(static_cast<T*>(output), out.length);
        if constexpr (std::is_same_v<T, Triple>) {
          return call(front, trial_, from, in.blocks(), to, out.blocks(), tangle);
        } else {
          return call(front, trial_, from, in.blocks(), to, out.blocks(), op_);
        }
      };
      auto view = comm_.on(stream_ ? stream_->native() : nullptr);
      if (trial_.enqueuing != nullptr) {
        // A thread that allocates or frees would wait for another's kernel, which waits for it.
        comm_.barrier();
        on(trial_.enqueuing->on(stream_.value()));
        stream_.value().synchronize();
        trial_.enqueuing->check();
      } else if (trial_.mode == Mode::blocking) {
        stream_ ? on(view) : on(comm_);
      } else if (trial_.mode == Mode::persistent) {
        on(view.persistent()).start().wait();
      } else {
        stretto::Request request = on(view.async());
        while (trial_.mode == Mode::polled && !request.test()) {
        }
        request.wait();
      }
    });
  }

  [[nodiscard]] testing::AssertionResult describe(const char* buffer, std::ptrdiff_t byte) const {
    const auto number = [](auto value) { return static_cast<int>(value); };
    return testing::AssertionFailure()
           << "rank " << rank_ << " of " << comm_.size() << ": byte " << byte << " of " << buffer
           << " is wrong after " << comm_.last_algorithm() << "; kind " << number(trial_.kind)
           << ", count " << trial_.count << ", type " << number(trial_.type) << ", op "
           << number(trial_.op.code) << ", root " << trial_.root << ", placing "
           << number(trial_.placing) << ", memory " << number(trial_.memory) << ", mode "
           << number(trial_.mode) << ", seed " << trial_.seed;
  }

  Communicator& comm_;
  Trial trial_;
  int rank_;
  std::size_t bytes_;
  stretto::Operator op_;  // as this rank gives it
  Bytes weight_;
  stretto::DeviceBuffer<std::byte> weight_on_device_;
  std::optional<stretto::DeviceStream> stream_;
};

template <class F8>
Bytes combined(Communicator& comm, std::array<Bytes, 2> operands, stretto::Operator op,
               bool on_gpu) {
  const auto typed = [](Bytes& bytes) {
    return std::span(reinterpret_cast<F8*>(bytes.data()), bytes.size());
  };
  const std::span left = typed(operands[0]);
  const std::span right = typed(operands[1]);
  if (on_gpu) {
    stretto::DeviceBuffer<F8> first(left.size());
    stretto::DeviceBuffer<F8> second(right.size());
    comm.copy(left, first);
    comm.copy(right, second);
    comm.combine(first, second, first, op);
    comm.copy(first, left);
  } else {
    comm.combine(left, right, left, op);
  }
  return operands[0];
}

}  // namespace

testing::AssertionResult combines_every_f8_pair(Communicator& comm, bool on_gpu) {
  std::array<Bytes, 2> operands;
  for (unsigned pair = 0; pair <= 0xffff; ++pair) {
    operands[0].push_back(static_cast<std::byte>(pair >> 8));
    operands[1].push_back(static_cast<std::byte>(pair));
  }
  for (const stretto_type type : {STRETTO_F8_E4M3, STRETTO_F8_E5M2}) {
    const auto combine =
        type == STRETTO_F8_E4M3 ? combined<stretto::f8_e4m3> : combined<stretto::f8_e5m2>;
    for (const stretto::Operator op : operators_for(type)) {
      if (combine(comm, operands, op, on_gpu) != reference_reduce(type, op, operands))
        return testing::AssertionFailure() << "type " << type << ", op " << op.code;
    }
  }
  return testing::AssertionSuccess();
}

bool is_gpu_run() {
  const char* transport = std::getenv("STRETTO_TRANSPORT");
  return transport != nullptr && std::string_view(transport) == "hip";
}

std::shared_ptr<void> allocate_device_buffer(std::size_t bytes, int device) {
  return stretto::detail::allocate_on_device(device, bytes, 1);
}

std::shared_ptr<void> allocate_unseen(std::size_t bytes, int device) {
  return stretto::detail::require_gpu().allocate(device, bytes);
}

testing::AssertionResult passes(Communicator& comm, const Trial& trial) {
  return Run(comm, trial).check();
}

std::vector<stretto_kind> data_kinds() {
  std::vector<stretto_kind> kinds;
  for (int kind = STRETTO_BCAST; kind <= STRETTO_REDUCE_SCATTER_V; ++kind) {
    kinds.push_back(static_cast<stretto_kind>(kind));
  }
  return kinds;
}

Trial random_trial(std::uint64_t seed, int size, std::size_t longest) {
  std::uint64_t state = seed;
  const auto below = [&](std::size_t limit) { return (state = mix(state)) % limit; };
  const auto pick = [&](const auto& choices) { return choices[below(choices.size())]; };
  Trial trial{pick(data_kinds()), below(1 + (longest >> below(std::bit_width(longest)))),
              pick(all_types())};
  trial.op = pick(operators_for(trial.type));
  if (is_scan(trial.kind) && trial.op.code == STRETTO_AVERAGE) trial.op = stretto::sum;
  trial.root = static_cast<int>(below(size));
  trial.placing = static_cast<Placing>(below(3));
  trial.memory = below(4) == 0 ? static_cast<Memory>(below(3)) : Memory::ordinary;
  trial.mode = static_cast<Mode>(below(4));
  trial.seed = seed;
  return trial;
}

}  // namespace test
