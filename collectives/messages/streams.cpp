#include "collectives/messages/streams.hpp"

#include "collectives/call/checks.hpp"

namespace stretto::detail {

void Streams::arrived(const Arrival& put) {
  if (put.envelope.tag < 0 || put.envelope.tag >= stream_count ||
      put.bytes > stream_capacity_bytes) {
    raise(ErrorCode::system, "a peer sent a damaged stream_put");
  }
  streams_[put.envelope.tag].waiting.push(fabric_.keep(put));
  fabric_.tasks().wake(*this);
}

void Streams::pull(Transfer& transfer) {
  transfer.is_pending = true;
  transfer.channel = Channel::stream;
  ++transfer.owner->pending;
  streams_[transfer.tag].pulls.push(&transfer);
  fabric_.tasks().wake(*this);
}

void Streams::withdraw(Transfer& transfer) {
  const auto stream = streams_.find(transfer.tag);
  if (stream != streams_.end() && stream->second.pulls.holds(&transfer))
    stream->second.pulls.remove(&transfer);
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
    KeptArrival* put = stream.waiting.front();
    Segment& segment = stream.segments.emplace_back();
    segment.receive = {this, put->envelope.source, 0, segment.bytes.reserve(put->bytes),
                       put->bytes};
    segment.receive.is_pending = true;
    ++pending;
    stream.held_bytes += put->bytes;
    stream.waiting.remove(put);
    fabric_.deliver(*put, segment.receive);
    fabric_.release(put);
    advanced = true;
  }
  return advanced;
}

bool Streams::serve(Stream& stream) {
  bool advanced = false;
  while (Transfer* pull = stream.pulls.front()) {
    if (stream.filled == pull->bytes) {
      stream.filled = 0;
      Fabric::complete(*stream.pulls.pop());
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

bool Streams::take_turn(Lock& /*lock*/, unsigned /*patience*/) try {
  if (monitor_.has_failed()) {
    close();
    return false;
  }
  bool advanced = false;
  for (auto& [id, stream] : streams_) {
    while (admit(stream) || serve(stream)) advanced = true;
  }
  return advanced;
} catch (const std::bad_alloc&) {
  monitor_.fail_for(std::current_exception());
  return true;
}

void Streams::close() {
  for (auto& [id, stream] : streams_) {
    while (KeptArrival* put = stream.waiting.pop()) {
      fabric_.drop(*put);
      fabric_.release(put);
    }
    for (Segment& segment : stream.segments) fabric_.cancel(segment.receive);
    stream.segments.clear();
  }
  fabric_.tasks().remove(*this);
}

}  // namespace stretto::detail
