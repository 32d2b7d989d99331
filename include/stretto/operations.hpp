#pragma once

#include <cstddef>
#include <span>

#include "stretto/detail/call.hpp"

namespace stretto {

/// `count` elements that a reduction pulls from one of this rank's streams.
template <class T>
struct FromStream {
  int id;
  std::size_t count;
};

/// One of the root's streams, to which a reduction pushes its result.
struct ToStream {
  int id;
};

namespace detail {

struct a_buffer_must_be_a_contiguous_range_of_a_trivially_copyable_type;

/// Every operation, written once. On a Communicator each blocks; on `comm.async()` it returns a
/// Request, and on `comm.persistent()` a PersistentRequest.
///
/// A buffer is any contiguous range of a trivially copyable type, on the host or a GPU. It belongs
/// to the library until the operation ends. All ranks make the same collective calls in the same
/// order, with the same type, block length, operator and root. A buffer that only the root uses is
/// ignored elsewhere.
///
/// `op` is an Operator, or a function `T(const T&, const T&)` or `void(T&, const T&)` whose first
/// argument comes from the lower ranks.
template <class Front>
class Operations {
  template <class Range>
  using Nothing = std::span<Element<Range>>;

 public:
  // NOLINTBEGIN(performance-unnecessary-value-param): by value, a function becomes a pointer

  /// Tags are 0 or more. A send may wait for its receive.
  template <Input In>
  auto send(const In& data, int peer, int tag = 0) {
    Nothing<const In> none;
    return submit(make_call(Verb::send, data, none, peer, tag));
  }

  /// The message may be shorter than `data`. Blocking, it returns a Status.
  template <Output Out>
  auto recv(Out&& data, int peer, int tag = 0) {
    return exchange(make_call(Verb::recv, Nothing<Out>(), data),
                    {.source = peer, .source_tag = tag});
  }

  /// Sends and receives at once, so that a ring of ranks cannot deadlock.
  template <Input In, OutputFor<const In> Out>
  auto send_recv(const In& in, int destination, Out&& out, int source, int send_tag = 0,
                 int recv_tag = 0) {
    return exchange(make_call(Verb::send_recv, in, out, destination, send_tag),
                    {.source = source, .source_tag = recv_tag});
  }

  auto barrier() { return submit(Call{}); }

  template <Output Out>
  auto bcast(Out&& data, int root) {
    return submit(make_call(STRETTO_BCAST, data, data, root));
  }

  /// The root's `in` holds size() blocks, each as long as `out`. In place, `out` is its own block.
  template <Input In, OutputFor<const In> Out>
  auto scatter(const In& in, Out&& out, int root) {
    return submit(make_call(STRETTO_SCATTER, in, out, root));
  }

  /// The root's `out` holds size() blocks, each as long as `in`. In place, `in` is its own block.
  template <Input In, OutputFor<const In> Out>
  auto gather(const In& in, Out&& out, int root) {
    return submit(make_call(STRETTO_GATHER, in, out, root));
  }

  /// `out` holds size() blocks, each as long as `in`. In place, `in` is this rank's block.
  template <Input In, OutputFor<const In> Out>
  auto all_gather(const In& in, Out&& out) {
    return submit(make_call(STRETTO_ALL_GATHER, in, out));
  }

  /// Block j of rank i's `in` becomes block i of rank j's `out`, which may be `in`.
  template <Input In, OutputFor<const In> Out>
  auto all_to_all(const In& in, Out&& out) {
    return submit(make_call(STRETTO_ALL_TO_ALL, in, out));
  }

  /// The root's `out` is as long as `in`, and may be `in`.
  template <Input In, OutputFor<const In> Out, OperatorFor<Out> Op>
  auto reduce(const In& in, Out&& out, Op op, int root) {
    return submit(make_reduction(STRETTO_REDUCE, in, out, op, root));
  }

  /// `in` holds size() blocks, each as long as `out`. In place, `out` is this rank's block or the
  /// first.
  template <Input In, OutputFor<const In> Out, OperatorFor<Out> Op>
  auto reduce_scatter(const In& in, Out&& out, Op op) {
    return submit(make_reduction(STRETTO_REDUCE_SCATTER, in, out, op));
  }

  template <Input In, OutputFor<const In> Out, OperatorFor<Out> Op>
  auto all_reduce(const In& in, Out&& out, Op op) {
    return submit(make_reduction(STRETTO_ALL_REDUCE, in, out, op));
  }

  template <Output Out, OperatorFor<Out> Op>
  auto all_reduce(Out&& data, Op op) {
    return all_reduce(data, data, std::move(op));
  }

  /// Rank i gets the combination of ranks 0 to i. `out` may be `in`.
  template <Input In, OutputFor<const In> Out, OperatorFor<Out> Op>
  auto scan(const In& in, Out&& out, Op op) {
    return submit(make_reduction(STRETTO_SCAN, in, out, op));
  }

  /// Rank i gets what scan gives rank i - 1. Rank 0's `out` is left as it is.
  template <Input In, OutputFor<const In> Out, OperatorFor<Out> Op>
  auto exclusive_scan(const In& in, Out&& out, Op op) {
    return submit(make_reduction(STRETTO_EXCLUSIVE_SCAN, in, out, op));
  }

  // In the _v forms each rank's block has its own length. Blocks are copied by the call.

  template <Input In, OutputFor<const In> Out>
  auto scatter_v(const In& in, Blocks in_blocks, Out&& out, int root) {
    return submit(make_call(STRETTO_SCATTER_V, in, out, root), {.input_blocks = in_blocks});
  }

  template <Input In, OutputFor<const In> Out>
  auto gather_v(const In& in, Out&& out, Blocks out_blocks, int root) {
    return submit(make_call(STRETTO_GATHER_V, in, out, root), {.output_blocks = out_blocks});
  }

  template <Input In, OutputFor<const In> Out>
  auto all_gather_v(const In& in, Out&& out, Blocks out_blocks) {
    return submit(make_call(STRETTO_ALL_GATHER_V, in, out), {.output_blocks = out_blocks});
  }

  /// In place, both the buffers and the blocks are the same.
  template <Input In, OutputFor<const In> Out>
  auto all_to_all_v(const In& in, Blocks in_blocks, Out&& out, Blocks out_blocks) {
    return submit(make_call(STRETTO_ALL_TO_ALL_V, in, out),
                  {.input_blocks = in_blocks, .output_blocks = out_blocks});
  }

  template <Input In, OutputFor<const In> Out, OperatorFor<Out> Op>
  auto reduce_scatter_v(const In& in, Blocks in_blocks, Out&& out, Op op) {
    return submit(make_reduction(STRETTO_REDUCE_SCATTER_V, in, out, op),
                  {.input_blocks = in_blocks});
  }

  /// Local: involves no other rank.
  template <Input In, OutputFor<const In> Out>
  auto copy(const In& in, Out&& out) {
    return submit(make_call(Verb::copy, in, out));
  }

  /// Local: out[i] = op(left[i], right[i]), as two ranks would reduce it. `out` may be either.
  template <Input Left, Input Right, OutputFor<const Left> Out, OperatorFor<Out> Op>
    requires OutputFor<Out, const Right>
  auto combine(const Left& left, const Right& right, Out&& out, Op op) {
    Call call = make_reduction(Verb::combine, left, out, op);
    call.may_use_gpu |= OnDevice<Right>;
    return submit(call, {.right = std::data(right),
                         .right_count = static_cast<std::size_t>(std::size(right))});
  }

  // A stream is a queue of bytes on one rank, with an id from 0 to 246.

  /// Appends `data`, whole, to a stream of `peer`, which posts no receive.
  template <Input In>
  auto stream_put(const In& data, int peer, int stream) {
    Nothing<const In> none;
    return submit(make_call(Verb::stream_put, data, none, peer, stream));
  }

  /// Appends `data` to a stream of this rank.
  template <Input In>
  auto push(const In& data, int stream) {
    return stream_put(data, static_cast<Front*>(this)->rank(), stream);
  }

  /// Fills `data` from the front of a stream of this rank.
  template <Output Out>
  auto pull(Out&& data, int stream) {
    return submit(make_call(Verb::pull, Nothing<Out>(), data, 0, stream));
  }

  template <class T, OutputFor<std::span<T>> Out, OperatorFor<Out> Op>
  auto reduce(FromStream<T> in, Out&& out, Op op, int root) {
    Call call = make_reduction(STRETTO_REDUCE, std::span<T>(), out, op, root);
    call.input_count = in.count;
    return submit(call, {.input_stream = stream_id(in.id)});
  }

  template <class T, OperatorFor<std::span<T>> Op>
  auto reduce(FromStream<T> in, ToStream out, Op op, int root) {
    std::span<T> none;
    Call call = make_reduction(STRETTO_REDUCE, none, none, op, root);
    call.input_count = call.output_count = in.count;
    return submit(call, {.input_stream = stream_id(in.id), .output_stream = stream_id(out.id)});
  }

  // NOLINTEND(performance-unnecessary-value-param)

  // What cannot be sent selects one of these, and the compiler's one error quotes its return type.
#define STRETTO_REFUSE(operation)                                                                \
  template <class T, class... Others>                                                            \
    requires(!Input<T> && !Value<std::remove_cvref_t<T>>)                                        \
  a_buffer_must_be_a_contiguous_range_of_a_trivially_copyable_type operation(T&&, Others&&...) = \
      delete
  STRETTO_REFUSE(send);
  STRETTO_REFUSE(recv);
  STRETTO_REFUSE(send_recv);
  STRETTO_REFUSE(bcast);
  STRETTO_REFUSE(scatter);
  STRETTO_REFUSE(gather);
  STRETTO_REFUSE(all_gather);
  STRETTO_REFUSE(all_to_all);
  STRETTO_REFUSE(reduce);
  STRETTO_REFUSE(reduce_scatter);
  STRETTO_REFUSE(all_reduce);
  STRETTO_REFUSE(scan);
  STRETTO_REFUSE(exclusive_scan);
  STRETTO_REFUSE(scatter_v);
  STRETTO_REFUSE(gather_v);
  STRETTO_REFUSE(all_gather_v);
  STRETTO_REFUSE(all_to_all_v);
  STRETTO_REFUSE(reduce_scatter_v);
  STRETTO_REFUSE(copy);
  STRETTO_REFUSE(combine);
  STRETTO_REFUSE(stream_put);
  STRETTO_REFUSE(push);
  STRETTO_REFUSE(pull);
#undef STRETTO_REFUSE

 private:
  friend Front;
  Operations() = default;

  // -1 means "no stream" in a call, so a user's -1 becomes another bad id.
  static int stream_id(int id) { return id == -1 ? -2 : id; }

  auto submit(const Call& call) { return static_cast<Front*>(this)->run(call); }

  auto submit(Call call, const Extras& extras) {
    call.extras = &extras;
    return submit(call);
  }

  auto exchange(Call call, const Extras& extras) {
    call.extras = &extras;
    return static_cast<Front*>(this)->run_with_status(call);
  }
};

}  // namespace detail
}  // namespace stretto
