// A software engine, at the level of registers and calls. It moves while its host or its kernel
// polls.
#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <deque>

#include "support/system.hpp"
#include "support/transport_table.hpp"
#include "transports/cclo/devices/flat_device.hpp"
#include "transports/cclo/devices/model_arithmetic.hpp"
#include "transports/cclo/devices/model_board.hpp"

namespace stretto::detail::fpga {
namespace {

constexpr std::uint32_t not_implemented = 1U << 14;
constexpr std::uint32_t bad_eager_limit = 1U << 16;
constexpr std::uint32_t bad_rendezvous_limit = 1U << 17;
constexpr std::uint32_t last_opcode = 13;
constexpr std::size_t most_segments = 64;

class Model final : public FlatDevice, private KernelPort {
 public:
  Model() : FlatDevice(Board::memory_bytes), file_(Board::create_file()), board_(file_) {}

  std::vector<Connection> connect(const stretto_roster& roster) override {
    struct Address {
      std::uint64_t host;
      int process;
      int descriptor;
    };
    std::vector<Connection> connections;
    for (const Address& peer : gather_from(roster, Address{kernel_id(), getpid(), file_.get()})) {
      const auto rank = static_cast<std::uint32_t>(connections.size());
      if (peer.host != kernel_id()) {
        raise(ErrorCode::unavailable, "the model needs one host, and rank {} is on another", rank);
      }
      const std::string path = fmt::format("/proc/{}/fd/{}", peer.process, peer.descriptor);
      peers_.emplace_back(FileDescriptor(checked(open(path.c_str(), O_RDWR | O_CLOEXEC), path)));
      connections.push_back({0x7F000001, 0, rank});
    }
    return connections;
  }

  std::uint32_t read_register(std::uint32_t offset) override { return board_.word(offset); }

  void write_register(std::uint32_t offset, std::uint32_t value) override {
    if (offset == at::buffer_count && board_.word(offset) != 0) {
      defect("a reset does not disarm the receive buffers, so it cannot be initialised again");
    }
    board_.word(offset) = value;
  }

  void write(std::uint64_t address, const void* source, std::size_t bytes) override {
    copy_bytes(board_.memory(address, bytes).data(), source, bytes);
  }

  void read(std::uint64_t address, void* target, std::size_t bytes) override {
    copy_bytes(target, board_.memory(address, bytes).data(), bytes);
  }

  void start(const EngineCall& call) override { submit(host_, call); }
  bool has_finished() override { return finish(host_).has_value(); }
  KernelPort* kernel_port() override { return this; }

 private:
  struct Caller {
    std::optional<EngineCall> call;
    std::optional<std::uint32_t> code;
  };

  void discard(std::uint64_t address, std::size_t bytes) noexcept override {
    board_.discard(address, bytes);
  }

  void start_for_kernel(const EngineCall& call) override { submit(kernel_, call); }
  std::optional<std::uint32_t> take_code() override { return finish(kernel_); }

  void push(const cclo::DataWord& word) override {
    const std::scoped_lock lock(mutex_);
    from_kernel_.insert(from_kernel_.end(), word.data.begin(), word.data.end());
    advance();
  }

  std::optional<cclo::DataWord> pull() override {
    const std::scoped_lock lock(mutex_);
    advance();
    return board_.pull_for_kernel();
  }

  void submit(Caller& caller, const EngineCall& call) {
    const std::scoped_lock lock(mutex_);
    if (caller.call || caller.code)
      defect("a call was started before the last had been waited for");
    caller.call = call;
    advance();
  }

  std::optional<std::uint32_t> finish(Caller& caller) {
    const std::scoped_lock lock(mutex_);
    advance();
    return std::exchange(caller.code, std::nullopt);
  }

  void advance() {
    if (defect_) throw Error(*defect_);
    try {
      while (serve(active_ != nullptr ? *active_ : host_.call ? host_ : kernel_)) {
      }
    } catch (const Error& error) {
      defect_ = error;
      throw;
    }
  }

  /// Returns whether it ended a call.
  bool serve(Caller& caller) {
    if (!caller.call) return false;
    if (std::exchange(active_, &caller) == nullptr) code_ = begin(*caller.call);
    for (; next_move_ < moves_.size(); ++next_move_) {
      if (!execute(*caller.call, moves_[next_move_])) return false;
    }
    board_.word(at::return_code) = code_;
    caller = {std::nullopt, code_};
    active_ = nullptr;
    return true;
  }

  std::uint32_t begin(const EngineCall& call) {
    moves_.clear();
    next_move_ = 0;
    if (call.opcode == Opcode::config)
      return configure(static_cast<Config>(call.function), call.count);
    if (call.opcode == Opcode::no_op) return 0;
    if (static_cast<std::uint32_t>(call.opcode) > last_opcode) return not_implemented;
    if (!is_started_ || state_.buffer_bytes == 0) defect("a call came before initialisation ended");
    load_records(call);
    moves_ = moves_for(call, state_);
    return 0;
  }

  std::uint32_t configure(Config what, std::uint32_t value) {
    if (what == Config::reset) board_.word(at::ready) = 0;
    if (what == Config::rendezvous_limit && value <= state_.eager_limit)
      return bad_rendezvous_limit;
    if (what == Config::eager_limit) {
      state_.buffer_bytes = board_.word(at::buffer_bytes);
      if (value < state_.buffer_bytes) return bad_eager_limit;
      state_.eager_limit = value;
    }
    if (what == Config::start) {
      is_started_ = true;
      for (std::uint32_t i = 0; i < board_.word(at::buffer_count); ++i)
        board_.word(at::buffer(i)) = armed;
    }
    return 0;
  }

  void load_records(const EngineCall& call) {
    std::array<std::uint32_t, sizeof(ArithmeticRecord) / 4> words{};
    for (std::uint32_t i = 0; i < words.size(); ++i)
      words[i] = board_.word(call.arithmetic + 4 * i);
    const FirmwareState last = state_;
    state_.arithmetic = std::bit_cast<ArithmeticRecord>(words);
    state_.size = board_.word(call.communicator);
    state_.rank = board_.word(call.communicator + 4);
    if ((call.arithmetic == last_call_.arithmetic && state_.arithmetic != last.arithmetic) ||
        (call.communicator == last_call_.communicator &&
         (state_.size != last.size || state_.rank != last.rank))) {
      defect("a record was edited while the engine had it cached");
    }
    last_call_ = call;
    if (state_.arithmetic.element_bytes == 0 || state_.arithmetic.element_bytes > 8 ||
        call.function >= state_.arithmetic.functions || state_.rank >= state_.size ||
        (call.compression != 0 && state_.arithmetic.narrow_bytes != sizeof(f16))) {
      defect("the call's records do not suit it");
    }
    origin_ = {0, call.opcode == Opcode::recv ? Opcode::send : call.opcode};
    for (std::uint32_t rank = 0; rank < state_.size; ++rank) {
      origin_.communicator = origin_.communicator * 67 + member(call, rank, at::connection) + 1;
    }
  }

  [[nodiscard]] std::atomic<std::uint32_t>& member(const EngineCall& call, std::uint64_t rank,
                                                   at::MemberField field) const {
    return board_.word(at::member(call.communicator, rank, field));
  }

  [[nodiscard]] std::size_t bytes_at(const Place& place, const Move& move) const {
    const ArithmeticRecord& record = state_.arithmetic;
    return std::size_t{move.count} * (place.is_narrow ? record.narrow_bytes : record.element_bytes);
  }

  /// False if it has to wait. The result is kept while a kernel has no room for it.
  bool execute(const EngineCall& call, const Move& move) {
    if (!result_) {
      if (!has_come(call, move, move.left) || !has_come(call, move, move.right)) return false;
      const bool has_left = move.left.kind != Place::Kind::nowhere;
      const bool has_both = has_left && move.right.kind != Place::Kind::nowhere;
      const bool is_narrow =
          has_both ? state_.arithmetic.computes_narrow != 0 : move.result.is_narrow;
      const auto operand = [&](const Place& place) {
        return convert(take(call, move, place), place.is_narrow, is_narrow);
      };
      result_ = operand(has_left ? move.left : move.right);
      if (has_both) {
        const ArithmeticRecord& record = state_.arithmetic;
        const std::uint32_t route = call.function == 0 ? record.sum_route : record.max_route;
        result_ = convert(combine(route, *result_, operand(move.right)), is_narrow,
                          move.result.is_narrow);
      }
    }
    if (!give(call, move, *result_)) return false;
    result_.reset();
    return true;
  }

  /// Lists a message's buffers in `segments_`.
  bool has_come(const EngineCall& call, const Move& move, const Place& place) {
    std::size_t missing = bytes_at(place, move);
    if (place.kind == Place::Kind::kernel) {
      if (missing % cclo::word_bytes != 0)
        defect("a stream gives whole words, not {} bytes", missing);
      return from_kernel_.size() >= missing;
    }
    if (place.kind != Place::Kind::peer) return true;
    if (divide_up(missing, state_.buffer_bytes) >
        std::min<std::size_t>(most_segments, board_.word(at::buffer_count))) {
      defect("a block of {} bytes hangs, since the receive buffers cannot hold it", missing);
    }
    segments_.clear();
    for (std::uint32_t sequence = member(call, place.where, at::inbound); missing != 0;
         ++sequence) {
      const std::optional<std::uint32_t> buffer = board_.find(place.where, sequence);
      if (!buffer) return false;
      const std::uint32_t tag = board_.word(at::buffer(*buffer, at::tag));
      if (tag != move.tag && tag != untagged) {
        defect("a receive of tag {:#x} hangs behind a message with tag {:#x}", move.tag, tag);
      }
      if (board_.origin(*buffer) != origin_) {
        defect("a message of another communicator or operation would be taken");
      }
      if (board_.contents(*buffer).size() > missing) defect("a message is longer than its receive");
      missing -= board_.contents(*buffer).size();
      segments_.push_back(*buffer);
    }
    return true;
  }

  Octets take(const EngineCall& call, const Move& move, const Place& place) {
    const auto bytes = static_cast<std::ptrdiff_t>(bytes_at(place, move));
    if (place.kind == Place::Kind::memory) {
      const std::span source = board_.memory(place.where, bytes);
      return {source.begin(), source.end()};
    }
    Octets octets;
    if (place.kind == Place::Kind::kernel) {
      octets.assign(from_kernel_.begin(), from_kernel_.begin() + bytes);
      from_kernel_.erase(from_kernel_.begin(), from_kernel_.begin() + bytes);
      return octets;
    }
    for (const std::uint32_t buffer : segments_) {
      const std::span segment = board_.contents(buffer);
      octets.insert(octets.end(), segment.begin(), segment.end());
      board_.word(at::buffer(buffer)) = armed;
      ++member(call, place.where, at::inbound);
    }
    return octets;
  }

  bool give(const EngineCall& call, const Move& move, std::span<const std::byte> octets) {
    const Place& place = move.result;
    if (place.kind == Place::Kind::memory) {
      write(place.where, octets.data(), octets.size());
      return true;
    }
    const std::uint32_t stream = move.tag == untagged ? 0 : move.tag;
    if (place.kind == Place::Kind::kernel) return board_.push_to_kernel(octets, stream);
    const std::uint32_t connection = member(call, place.where, at::connection);
    const std::size_t longest = member(call, place.where, at::segment_bytes);
    if (connection >= peers_.size() || longest == 0 || longest % cclo::word_bytes != 0) {
      defect("the record of rank {} is wrong", place.where);
    }
    if (place.kind == Place::Kind::peers_kernel)
      return peers_[connection].push_to_kernel(octets, stream);
    for (std::size_t done = 0; done < octets.size(); done += longest) {
      peers_[connection].deliver(
          {move.tag, state_.rank, member(call, place.where, at::outbound)++, origin_},
          octets.subspan(done, std::min(longest, octets.size() - done)));
    }
    return true;
  }

  FileDescriptor file_;
  Board board_;
  std::deque<Board> peers_;

  std::mutex mutex_;
  Caller host_;
  Caller kernel_;
  std::deque<std::byte> from_kernel_;
  bool is_started_ = false;
  FirmwareState state_{};
  EngineCall last_call_;
  std::optional<Error> defect_;

  // The call that is running.
  Caller* active_ = nullptr;
  std::uint32_t code_ = 0;
  Board::Origin origin_{};
  std::vector<Move> moves_;
  std::size_t next_move_ = 0;
  std::vector<std::uint32_t> segments_;
  std::optional<Octets> result_;
};

}  // namespace

std::shared_ptr<Device> open_model() { return std::make_shared<Model>(); }

}  // namespace stretto::detail::fpga
