#include "collectives/enqueued/batch.hpp"

#include <map>
#include <tuple>

#include "support/per_thread.hpp"

namespace stretto::detail::enqueued {
namespace {

struct Kept {
  std::shared_ptr<Enqueuer> enqueuer;
  Errand errand;
};

struct Batch {
  std::vector<Kept> calls;
  std::vector<std::size_t> beginnings;  // of the open batches
};

Batch& own_batch() { return per_thread<Batch, Kept>(); }

bool is_message(const Errand& errand) {
  return kind_of(errand.call.kind).has(Kind::sends | Kind::matches);
}

/// What a rank sends to itself, it must receive in the same batch.
void check_own_messages(std::span<const Errand* const> errands, int rank) {
  std::vector<std::pair<std::size_t, int>> sent;
  std::vector<std::pair<std::size_t, int>> received;
  for (const Errand* errand : errands) {
    const Call& call = errand->call;
    const int wire = is_compressed(call) ? call.wire : -1;
    if (kind_of(call.kind).has(Kind::sends) && call.peer == rank)
      sent.emplace_back(call.input_count * call.element_bytes, wire);
    if (kind_of(call.kind).has(Kind::matches) && errand->source == rank)
      received.emplace_back(call.output_count * call.element_bytes, wire);
  }
  if (sent != received)
    reject("a message to this rank itself needs a receive of the same length in its batch");
}

/// A root that copies what it has just broadcast can leave that to the broadcast's kernel.
bool folds_into(const Kept& last, Enqueuer& enqueuer, const Call& copy) {
  const Call& bcast = last.errand.call;
  return is(copy, Verb::copy) && last.enqueuer.get() == &enqueuer && bcast.kind == STRETTO_BCAST &&
         bcast.peer == enqueuer.rank() && last.errand.own_copy == nullptr &&
         !is_compressed(bcast) && copy.stream == bcast.stream && copy.input == bcast.input &&
         copy.output != copy.input && copy.input_count == bcast.input_count &&
         copy.element_bytes == bcast.element_bytes;
}

}  // namespace

void submit_to(const std::shared_ptr<Enqueuer>& enqueuer, Errand errand) {
  if (Batch& batch = own_batch(); !batch.beginnings.empty()) {
    if (batch.calls.size() > batch.beginnings.back() &&
        folds_into(batch.calls.back(), *enqueuer, errand.call)) {
      batch.calls.back().errand.own_copy = errand.call.output;
      batch.calls.back().errand.may_write_to_host |= errand.may_write_to_host;
    } else {
      batch.calls.push_back({enqueuer, std::move(errand)});
    }
  } else if (is_message(errand)) {
    const std::array alone{&std::as_const(errand)};
    check_own_messages(alone, enqueuer->rank());
    enqueuer->enqueue_messages(alone);
  } else {
    enqueuer->enqueue(errand);
  }
}

void begin_batch() { own_batch().beginnings.push_back(own_batch().calls.size()); }

// Ranks may differ in where they make their messages, but not in the order of their collectives.
void end_batch() {
  Batch& batch = own_batch();
  if (batch.beginnings.empty()) reject("no batch has begun on this thread");
  batch.beginnings.pop_back();
  if (!batch.beginnings.empty()) return;
  const std::vector<Kept> calls = std::exchange(batch.calls, {});
  // In the order of their names, so that all ranks take the communicators alike.
  using Sender = std::tuple<std::pair<std::uint64_t, std::uint64_t>, int, Enqueuer*>;
  std::map<Sender, std::vector<const Errand*>> messages;
  for (const auto& [enqueuer, errand] : calls) {
    if (is_message(errand))
      messages[{enqueuer->name(), enqueuer->rank(), enqueuer.get()}].push_back(&errand);
  }
  for (const auto& [sender, errands] : messages) check_own_messages(errands, std::get<int>(sender));
  for (const auto& [enqueuer, errand] : calls) {
    if (!is_message(errand)) enqueuer->enqueue(errand);
  }
  for (const auto& [sender, errands] : messages)
    std::get<Enqueuer*>(sender)->enqueue_messages(errands);
}

void drop_batch() {
  Batch& batch = own_batch();
  while (batch.calls.size() > batch.beginnings.back()) batch.calls.pop_back();
  batch.beginnings.pop_back();
}

}  // namespace stretto::detail::enqueued
