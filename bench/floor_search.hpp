// Finds the floor's fastest variants for a case.
#pragma once

#include <fmt/format.h>

#include "bench/floor_contender.hpp"
#include "bench/timing.hpp"

namespace bench {

/// For example "streaming to a ring of 1024 KiB in pieces of 32 KiB, memcpy to the output".
inline std::string describe(const FloorVariant& variant, const Case& which) {
  constexpr std::array stores{"memcpy", "vectors", "streaming"};
  const bool is_whole = variant.piece_bytes >= FloorContender::message_bytes(which);
  return fmt::format(
      "{} to a {}ring of {} KiB {}, {} to the output", stores[static_cast<int>(variant.to_ring)],
      variant.trades_rings ? "traded " : "", variant.ring_bytes >> 10,
      is_whole ? "whole" : fmt::format("in pieces of {} KiB", variant.piece_bytes >> 10),
      stores[static_cast<int>(variant.to_output)]);
}

/// The best with plain stores to the ring, and the best with streaming ones: which of them wins
/// depends on the distance between the cores, which may change. There are too many variants to try
/// them all, so each choice is made in turn. Both ranks get the same times, and so the same answer.
inline std::vector<FloorVariant> search_floor(FloorContender& floor, Workload<float>& work,
                                              double batch_seconds) {
  const std::size_t bytes = FloorContender::message_bytes(work.which());
  floor.prepare({}, work);
  const std::size_t calls = calls_for(floor, work, batch_seconds / 4);
  const auto time = [&](const FloorVariant& variant) {
    floor.prepare(variant, work);
    const double first = time_batch(floor, work, calls);
    return calls == 1 && bytes > 1 << 20 ? first : std::min(first, time_batch(floor, work, calls));
  };

  std::vector<FloorVariant> finalists;
  for (const Stores to_ring : {Stores::memcpy, Stores::streaming}) {
    FloorVariant best{.to_ring = to_ring};
    const FloorVariant trading{.ring_bytes = 128 << 10, .trades_rings = true};
    if (to_ring == Stores::memcpy && FloorContender::can_run(trading, work.which())) best = trading;
    double best_seconds = time(best);
    const auto consider = [&](auto FloorVariant::* choice, auto value) {
      FloorVariant variant = best;
      variant.*choice = value;
      if (variant == best || !FloorContender::can_run(variant, work.which())) return;
      if (const double seconds = time(variant); seconds < best_seconds) {
        best = variant;
        best_seconds = seconds;
      }
    };
    if (to_ring == Stores::memcpy) consider(&FloorVariant::to_ring, Stores::vector);
    consider(&FloorVariant::to_output, Stores::vector);
    if (bytes >= 1 << 20) consider(&FloorVariant::to_output, Stores::streaming);
    for (const std::size_t piece : {2 << 10, 8 << 10, 128 << 10}) {
      // The default is the whole of a shorter message, and a thousand pieces are too many.
      if (std::min(piece, best.piece_bytes) < bytes && bytes / piece < 1024) {
        consider(&FloorVariant::piece_bytes, piece);
      }
    }
    if (bytes <= 32 << 10) consider(&FloorVariant::ring_bytes, std::size_t{8} << 10);
    consider(&FloorVariant::ring_bytes, std::size_t{128} << 10);
    consider(&FloorVariant::trades_rings, false);
    if (bytes >= 8 << 10) consider(&FloorVariant::ring_bytes, FloorContender::most_ring_bytes);
    finalists.push_back(best);
  }
  return finalists;
}

}  // namespace bench
