#include "collectives/devices/mover.hpp"

#include "collectives/devices/loader.hpp"

namespace stretto::detail {

Mover::Mover(int device, Conversion conversion, stretto_type wire)
    : stream_holder_(device), moves_{conversion, wire, 0, {}} {}

void Mover::add(const Move& move) {
  if (move.bytes == 0 || move.from == move.to) return;
  if (moves_.count == most_moves) launch();
  moves_.at[moves_.count++] = move;
}

void Mover::launch() {
  if (moves_.count != 0) require_gpu().move(stream(), moves_);
  moves_.count = 0;
}

void Mover::finish() {
  launch();
  stream_holder_.wait();
}

void Mover::start() {
  launch();
  end_ = require_gpu().mark(stream());
}

bool Mover::has_finished() { return end_ == nullptr || require_gpu().has_passed(end_.get()); }

}  // namespace stretto::detail
