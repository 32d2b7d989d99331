#include "collectives/devices/shadows.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "support/bytes.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

struct ShadowTable {
  struct Entry {
    std::size_t bytes;
    std::shared_ptr<CardMemory> memory;
  };

  std::mutex mutex;
  std::map<const std::byte*, Entry> by_start;
};

// Never destroyed, since a buffer may be.
ShadowTable& shadows() {
  static auto* const all = new ShadowTable;
  return *all;
}

}  // namespace

std::atomic<std::size_t> shadow_count = 0;

std::shared_ptr<void> give_shadow(std::shared_ptr<CardMemory> memory, std::size_t bytes) {
  // Pages that are never fetched are never touched, and cost nothing.
  const auto shadow = std::make_shared<Scratch>();
  std::byte* start = shadow->reserve(std::max<std::size_t>(bytes, 1));
  const std::scoped_lock lock(shadows().mutex);
  shadows().by_start.emplace(start, ShadowTable::Entry{bytes, std::move(memory)});
  ++shadow_count;
  return {start, [shadow](void* /*start*/) {
            const std::scoped_lock held(shadows().mutex);
            shadows().by_start.erase(shadow->data());
            --shadow_count;
          }};
}

CardSlice find_on_card(const void* pointer, std::size_t bytes) {
  if (pointer == nullptr || bytes == 0) return {};
  const std::scoped_lock lock(shadows().mutex);
  const auto after = shadows().by_start.upper_bound(offset_by(pointer, 0));
  if (after == shadows().by_start.begin()) return {};
  const auto& [start, entry] = *std::prev(after);
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(start);
  if (offset >= entry.bytes) return {};
  if (bytes > entry.bytes - offset) reject("a range runs past the end of its buffer on the card");
  return {entry.memory, offset};
}

Shadows::Shadows(const Call& call, bool has_result) : has_result_(has_result) {
  const auto locate = [&](const void* pointer, std::size_t count) {
    const std::size_t bytes = count * call.element_bytes;
    Range range{const_cast<void*>(pointer), bytes, find_on_card(pointer, bytes)};
    any_ |= static_cast<bool>(range.slice);
    return range;
  };
  ranges_ = {
      locate(call.input, call.input_count), locate(call.output, call.output_count),
      call.extras != nullptr ? locate(call.extras->right, call.extras->right_count) : Range{}};
}

bool Shadows::are_on(const CardDriver& card) const {
  return std::ranges::all_of(
      ranges_, [&](const Range& range) { return !range.slice || card.holds(*range.slice.memory); });
}

CardOperands Shadows::operands() const {
  if (are_fetched_) return {};
  return {ranges_[0].slice, ranges_[1].slice, ranges_[2].slice};
}

// The output too, since a call may write only a part of it.
void Shadows::fetch_all() {
  for (const Range& range : ranges_) {
    if (range.slice) range.slice.memory->read(range.slice.offset, range.shadow, range.bytes);
  }
  are_fetched_ = true;
}

void Shadows::write_back() {
  const Range& output = ranges_[1];
  if (std::exchange(are_fetched_, false) && has_result_ && output.slice) {
    output.slice.memory->write(output.slice.offset, output.shadow, output.bytes);
  }
}

}  // namespace stretto::detail
