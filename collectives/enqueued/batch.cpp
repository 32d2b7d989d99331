#include "collectives/enqueued/batch.hpp"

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
    } else {
      batch.calls.push_back({enqueuer, std::move(errand)});
    }
  } else if (is_message(errand)) {
    enqueuer->enqueue_messages(std::array{&std::as_const(errand)});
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
  std::vector<Enqueuer*> senders;
  for (const auto& [enqueuer, errand] : calls) {
    if (!is_message(errand)) {
      enqueuer->enqueue(errand);
    } else if (std::ranges::count(senders, enqueuer.get()) == 0) {
      senders.push_back(enqueuer.get());
    }
  }
  for (Enqueuer* sender : senders) {
    std::vector<const Errand*> messages;
    for (const auto& [enqueuer, errand] : calls) {
      if (enqueuer.get() == sender && is_message(errand)) messages.push_back(&errand);
    }
    sender->enqueue_messages(messages);
  }
}

void drop_batch() {
  Batch& batch = own_batch();
  while (batch.calls.size() > batch.beginnings.back()) batch.calls.pop_back();
  batch.beginnings.pop_back();
}

}  // namespace stretto::detail::enqueued
