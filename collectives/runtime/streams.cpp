#include "collectives/runtime/streams.hpp"

#include "collectives/runtime/group.hpp"

namespace stretto::detail {

void Streams::arrived(const Arrival& put) {
  if (put.envelope.tag < 0 || put.envelope.tag >= stream_count ||
      put.bytes > stream_capacity_bytes) {
    raise(ErrorCode::system, "a peer sent a damaged stream_put");
  }
  streams_[put.envelope.tag].waiting.push(group_.fabric().keep(put));
  has_work_ = true;
  group_.fabric().activate(group_);
}

void Streams::pull(Transfer& transfer) {
  transfer.is_pending = true;
  ++transfer.owner->pending;
  streams_[transfer.tag].pulls.push(&transfer);
  has_work_ = true;
  group_.fabric().activate(group_);
}

bool Streams::admit(Stream& stream) {
  // Many tiny puts fill a stream too.
  const auto footprint = [&] {
    return stream.held_bytes + stream.segments.size() * sizeof(Segment);
  };
  bool advanced = false;
  while (!stream.waiting.empty() &&
         (stream.segments.empty() ||
          footprint() + stream.waiting.front()->bytes <= stream_capacity_bytes + 64 * kib)) {
    Arrival* put = stream.waiting.pop();
    Segment& segment = stream.segments.emplace_back();
    segment.receive = {
        .is_pending = true, .data = segment.bytes.reserve(put->bytes), .bytes = put->bytes};
    stream.held_bytes += put->bytes;
    group_.fabric().deliver(*put, &segment.receive);
    group_.fabric().release(put);
    advanced = true;
  }
  return advanced;
}

bool Streams::serve(Stream& stream) {
  bool advanced = false;
  while (Transfer* pull = stream.pulls.front()) {
    if (stream.filled == pull->bytes) {
      stream.filled = 0;
      group_.fabric().completed(*stream.pulls.pop());
    } else if (!stream.segments.empty() && !stream.segments.front().receive.is_pending) {
      Segment& segment = stream.segments.front();
      const std::size_t bytes =
          std::min(pull->bytes - stream.filled, segment.receive.bytes - segment.pulled);
      copy_bytes(offset_by(pull->data, stream.filled), segment.bytes.data() + segment.pulled,
                 bytes);
      stream.filled += bytes;
      stream.held_bytes -= bytes;
      segment.pulled += bytes;
      if (segment.pulled == segment.receive.bytes) stream.segments.pop_front();
      ++pull->owner->activity;
    } else {
      break;
    }
    advanced = true;
  }
  return advanced;
}

bool Streams::advance() {
  bool advanced = false;
  has_work_ = false;
  for (auto& [id, stream] : streams_) {
    while (admit(stream) || serve(stream)) advanced = true;
    has_work_ |= !stream.pulls.empty();
  }
  return advanced;
}

void Streams::clear() {
  for (auto& [id, stream] : streams_) {
    while (Arrival* put = stream.waiting.pop()) group_.drop(put);
    for (Segment& segment : stream.segments) group_.fabric().cancel(segment.receive);
  }
  streams_.clear();
  has_work_ = false;
}

}  // namespace stretto::detail
