// For FPGA kernels that drive ACCL's collective engine with no host call. docs/cclo.md is the
// guide.
//
// It is C++14 and needs no vendor header. A Stream has write(word) and read(), as hls::stream does.
// A Word has the fields data, keep and last, as ap_axiu does, and a data word has dest too.
#pragma once

#include <cstdint>

namespace stretto {
namespace cclo {

enum class Opcode : std::uint32_t {
  config = 0,
  copy = 1,
  combine = 2,
  send = 3,
  recv = 4,
  bcast = 5,
  scatter = 6,
  gather = 7,
  reduce = 8,
  all_gather = 9,
  all_reduce = 10,
  reduce_scatter = 11,
  no_op = 255,
};

enum class Function : std::uint32_t { sum = 0, max = 1 };

// Bits of EngineCall::compression, which say what is in the narrow format.
constexpr std::uint32_t narrow_a = 1;
constexpr std::uint32_t narrow_b = 2;
constexpr std::uint32_t narrow_c = 4;
constexpr std::uint32_t narrow_wire = 8;

// Bits of EngineCall::streams.
constexpr std::uint32_t a_is_stream = 1;
constexpr std::uint32_t c_is_stream = 2;

constexpr std::uint32_t stream_count = 247;
constexpr std::uint32_t word_bytes = 64;
/// The code of a call that was never sent. The engine does not use this bit.
constexpr std::uint32_t refused = std::uint32_t{1} << 30;

/// The engine's 15 words. A and B are the operands' addresses on the card, and C the result's.
struct EngineCall {
  Opcode opcode = Opcode::no_op;
  std::uint32_t count = 0;  // elements, of each rank's block
  std::uint32_t communicator = 0;
  std::uint32_t peer = 0;  // or the root
  std::uint32_t function = 0;
  std::uint32_t tag = 0;  // or the stream id
  std::uint32_t arithmetic = 0;
  std::uint32_t compression = 0;
  std::uint32_t streams = 0;
  std::uint64_t a = 0;
  std::uint64_t b = 0;
  std::uint64_t c = 0;
};

/// Each operation waits for the engine and returns its code, which is 0 for success. Whatever
/// travels should be whole 64-byte words.
template <class Stream, class Word>
class Command {
 public:
  /// The host passes `communicator` and `arithmetic` in, from a Loan.
  Command(Stream& commands, Stream& statuses, std::uint32_t communicator, std::uint32_t arithmetic,
          std::uint32_t compression = 0, std::uint32_t streams = 0)
      : commands_(commands),
        statuses_(statuses),
        communicator_(communicator),
        arithmetic_(arithmetic),
        compression_(compression),
        streams_(streams) {}

  /// A call with this object's settings, for start_call.
  EngineCall make_call(Opcode opcode, std::uint32_t count, std::uint64_t a = 0, std::uint64_t c = 0,
                       std::uint32_t peer = 0, Function function = Function::sum) const {
    return {opcode,
            count,
            communicator_,
            peer,
            static_cast<std::uint32_t>(function),
            0,
            arithmetic_,
            compression_,
            streams_,
            a,
            0,
            c};
  }

  /// Does not wait, so the kernel can feed and drain the call's streams before finalize_call,
  /// which must come before the next call.
  void start_call(const EngineCall& call) {
    const bool names_stream = (call.opcode == Opcode::send || call.opcode == Opcode::recv) &&
                              (call.streams & c_is_stream) != 0;
    is_refused_ = names_stream && call.tag >= stream_count;
    if (is_refused_) return;
    write(static_cast<std::uint32_t>(call.opcode));
    write(call.count);
    write(call.communicator);
    write(call.peer);
    write(call.function);
    write(call.tag);
    write(call.arithmetic);
    write(call.compression);
    write(call.streams);
    write_address(call.a);
    write_address(call.b);
    write_address(call.c, true);
  }

  std::uint32_t finalize_call() {
    return is_refused_ ? refused : static_cast<std::uint32_t>(statuses_.read().data);
  }

  std::uint32_t copy(std::uint32_t count, std::uint64_t in, std::uint64_t out) {
    return run(make_call(Opcode::copy, count, in, out));
  }

  std::uint32_t combine(std::uint32_t count, std::uint64_t left, std::uint64_t right,
                        std::uint64_t out, Function function) {
    EngineCall call = make_call(Opcode::combine, count, left, out, 0, function);
    call.b = right;
    return run(call);
  }

  /// Not to this rank itself, which the engine turns into a write to address 0.
  std::uint32_t send(std::uint32_t count, std::uint64_t in, std::uint32_t peer, std::uint32_t tag) {
    return run_tagged(make_call(Opcode::send, count, in, 0, peer), tag);
  }

  /// The count and the tag must be those of the peer's oldest unread message.
  std::uint32_t recv(std::uint32_t count, std::uint64_t out, std::uint32_t peer,
                     std::uint32_t tag) {
    return run_tagged(make_call(Opcode::recv, count, 0, out, peer), tag);
  }

  /// The data comes out of the peer's kernel port, with `stream` as its dest.
  std::uint32_t stream_put(std::uint32_t count, std::uint64_t in, std::uint32_t peer,
                           std::uint32_t stream) {
    EngineCall call = make_call(Opcode::send, count, in, 0, peer);
    call.streams |= c_is_stream;
    return run_tagged(call, stream);
  }

  std::uint32_t bcast(std::uint32_t count, std::uint64_t data, std::uint32_t root) {
    return run(make_call(Opcode::bcast, count, data, 0, root));
  }

  std::uint32_t scatter(std::uint32_t count, std::uint64_t in, std::uint64_t out,
                        std::uint32_t root) {
    return run(make_call(Opcode::scatter, count, in, out, root));
  }

  std::uint32_t gather(std::uint32_t count, std::uint64_t in, std::uint64_t out,
                       std::uint32_t root) {
    return run(make_call(Opcode::gather, count, in, out, root));
  }

  std::uint32_t all_gather(std::uint32_t count, std::uint64_t in, std::uint64_t out) {
    return run(make_call(Opcode::all_gather, count, in, out));
  }

  /// From memory to memory.
  std::uint32_t reduce(std::uint32_t count, std::uint64_t in, std::uint64_t out, Function function,
                       std::uint32_t root) {
    return run_on(make_call(Opcode::reduce, count, in, out, root, function), 0);
  }

  /// From this kernel's stream to memory.
  std::uint32_t reduce(std::uint32_t count, std::uint64_t out, Function function,
                       std::uint32_t root) {
    return run_on(make_call(Opcode::reduce, count, 0, out, root, function), a_is_stream);
  }

  /// From this kernel's stream to the root's.
  std::uint32_t reduce(std::uint32_t count, Function function, std::uint32_t root) {
    return run_on(make_call(Opcode::reduce, count, 0, 0, root, function),
                  a_is_stream | c_is_stream);
  }

  std::uint32_t reduce_scatter(std::uint32_t count, std::uint64_t in, std::uint64_t out,
                               Function function) {
    return run(make_call(Opcode::reduce_scatter, count, in, out, 0, function));
  }

  /// The count must make whole words for each rank.
  std::uint32_t all_reduce(std::uint32_t count, std::uint64_t in, std::uint64_t out,
                           Function function) {
    return run(make_call(Opcode::all_reduce, count, in, out, 0, function));
  }

 private:
  std::uint32_t run(const EngineCall& call) {
    start_call(call);
    return finalize_call();
  }

  std::uint32_t run_tagged(EngineCall call, std::uint32_t tag) {
    call.tag = tag;
    return run(call);
  }

  std::uint32_t run_on(EngineCall call, std::uint32_t streams) {
    call.streams = streams;
    return run(call);
  }

  void write(std::uint32_t value, bool is_last = false) {
    Word word{};
    word.data = value;
    word.keep = 0xf;
    word.last = is_last;
    commands_.write(word);
#ifdef __SYNTHESIS__
    _ssdm_op_Wait(1);  // ap_wait(): or the read of the status may be scheduled before the call
#endif
  }

  void write_address(std::uint64_t address, bool is_last = false) {
    write(static_cast<std::uint32_t>(address));
    write(static_cast<std::uint32_t>(address >> 32), is_last);
  }

  Stream& commands_;
  Stream& statuses_;
  std::uint32_t communicator_;
  std::uint32_t arithmetic_;
  std::uint32_t compression_;
  std::uint32_t streams_;
  bool is_refused_ = false;
};

/// The 64-byte words that take the place of an operand or a result.
template <class Stream, class Word>
class Data {
 public:
  using Payload = decltype(Word::data);

  Data(Stream& to_engine, Stream& from_engine) : to_engine_(to_engine), from_engine_(from_engine) {}

  void push(const Payload& payload) {
    Word word{};
    word.data = payload;
    word.keep = ~std::uint64_t{0};
    word.last = true;
    to_engine_.write(word);
  }

  /// Its dest is the stream id, and its keep has a bit for each byte that counts.
  Word pull() { return from_engine_.read(); }

 private:
  Stream& to_engine_;
  Stream& from_engine_;
};

}  // namespace cclo
}  // namespace stretto
