// Messages that go a chunk at a time: compressed ones, those that a GPU has a part in, and those
// too long for a receiver to stage whole. A header is matched like any message, and gives the
// length and a tag for the chunks. So it keeps its place in the order while its data is not ready.
#include "collectives/runtime/group.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t staged_chunk_bytes = 2 * mib;

std::size_t next_bytes(const Flow& flow, std::size_t done) {
  return std::min(flow.chunk_bytes, flow.total - done);
}

/// On the wire.
std::size_t travelling(const Call& call, std::size_t bytes) {
  return is_compressed(call) ? bytes / sizeof(float) * sizeof(f16) : bytes;
}

}  // namespace

void Group::step_by_step(Operation& operation) {
  if (std::exchange(operation.is_stepped, true)) return;
  const Devices devices = operation.site.devices();
  operation.send.reset(devices.input);
  operation.receive.reset(devices.output);
  stepped_.push(&operation);
  fabric_->activate(*this);
}

void Group::send_in_chunks(Operation& operation) {
  step_by_step(operation);
  const Call& call = operation.call;
  Flow& out = operation.send;
  const bool is_plain = !is_compressed(call) && !operation.site.has_gpu();
  out.total = std::exchange(out.transfer.bytes, 0);
  out.chunk_bytes = is_plain ? longest_message_bytes : staged_chunk_bytes;
  out.tag = last_chunk_tag_ = (last_chunk_tag_ + 1) % (1 << 30);
  out.transfer.signature = {.count = out.total,
                            .call = static_cast<std::uint32_t>(out.tag),
                            .detail = static_cast<std::uint32_t>(out.chunk_bytes),
                            .root = 0,
                            .kind = 0,
                            .type = 0,
                            .op = 0,
                            .wire = is_compressed(call) ? call.wire : std::uint8_t{0}};
  post_send(out.transfer, Channel::user);
  out.ahead.resize(is_plain ? divide_up(out.total, out.chunk_bytes) : 0);
  for (Transfer& chunk : out.ahead) {
    chunk = {.owner = &operation,
             .peer = call.peer,
             .tag = out.tag,
             .data = offset_by(out.transfer.data, out.done),
             .bytes = next_bytes(out, out.done)};
    out.done += chunk.bytes;
    post_send(chunk, Channel::chunks);
  }
}

void Group::expect_chunks(Operation& operation, const stretto_signature& header) {
  step_by_step(operation);
  operation.receive.total = header.count;
  operation.receive.chunk_bytes = header.detail;
  operation.receive.tag = static_cast<int>(header.call);
}

void Group::receive_through_window(Operation& operation, std::size_t bytes) {
  step_by_step(operation);
  Flow& in = operation.receive;
  in.total = in.chunk_bytes = bytes;
  in.has_chunk = bytes != 0;
  in.transfer.data = in.window().reserve(bytes);
}

void Group::send_chunk(Operation& operation) {
  const Call& call = operation.call;
  Flow& out = operation.send;
  const std::size_t bytes = next_bytes(out, out.done);
  const void* data = offset_by(call.input, out.done);
  if (operation.site.input().device != on_host) {
    const auto fetch = [&](Window& window, std::size_t offset) {
      const std::size_t length = next_bytes(out, offset);
      if (length != 0)
        window.start_copy(window.reserve(length), offset_by(call.input, offset), length);
    };
    if (out.done == 0) fetch(out.window(), 0);
    fetch(out.window(1), out.done + bytes);
    data = out.window().reserve(bytes);
  }
  Transfer& send = out.transfer;
  send.bytes = travelling(call, bytes);
  send.data = const_cast<void*>(data);  // a send only reads it
  if (is_compressed(call)) {
    send.data = out.narrowed.reserve(send.bytes);
    narrow(kernels_, static_cast<stretto_type>(call.wire), data, send.data, bytes / sizeof(float));
  }
  send.tag = out.tag;
  out.done += bytes;
  post_send(send, Channel::chunks);
}

void Group::take_chunk(Operation& operation) {
  const Call& call = operation.call;
  Flow& in = operation.receive;
  const std::size_t bytes = next_bytes(in, in.done);
  void* target = offset_by(call.output, in.done);
  if (is_compressed(call)) {
    in.window().write(target, bytes, [&](void* floats) {
      widen(kernels_, static_cast<stretto_type>(call.wire), in.transfer.data, floats,
            bytes / sizeof(float));
    });
  } else {
    in.window().start_copy(target, in.transfer.data, bytes);
  }
  in.done += bytes;
  in.has_chunk = false;
  ++operation.activity;
}

void Group::receive_chunk(Operation& operation) {
  const Call& call = operation.call;
  Flow& in = operation.receive;
  Transfer& receive = in.transfer;
  receive.bytes = travelling(call, next_bytes(in, in.done));
  if (is_compressed(call)) {
    receive.data = in.narrowed.reserve(receive.bytes);
  } else if (operation.site.output().device != on_host) {
    receive.data = in.window().reserve(receive.bytes);
  } else {
    receive.data = offset_by(call.output, in.done);
  }
  receive.tag = in.tag;
  in.has_chunk = true;
  post_receive(receive, Channel::chunks);
}

bool Group::step(Operation& operation) {
  const std::uint64_t activity = operation.activity;
  Flow& out = operation.send;
  Flow& in = operation.receive;
  if (is_ready(operation)) {
    if (!out.transfer.is_pending && out.done < out.total) send_chunk(operation);
    if (!in.transfer.is_pending && in.has_chunk) take_chunk(operation);
    if (!in.transfer.is_pending && !in.has_chunk && in.done < in.total) receive_chunk(operation);
    if (operation.pending == 0 && out.done == out.total && in.done == in.total && !has_failed()) {
      for (Window& window : in.windows) window.wait();
      finish(operation);
      return true;
    }
  }
  stepped_.push(&operation);
  return operation.activity != activity;
}

}  // namespace stretto::detail
