#include "transports/shared/messages/spill.hpp"

#include <algorithm>

namespace stretto::detail {
namespace {

SpillSegment& segment_in(const SharedRange& range) {
  return *reinterpret_cast<SpillSegment*>(range.data);
}

void write_record(SpillSegment& segment, std::size_t offset, const Label& label,
                  const void* payload) {
  std::memcpy(&segment.records[offset], &label, sizeof label);
  copy_data(offset_by(&segment.records[offset], sizeof label), payload, label.bytes);
}

}  // namespace

bool SpillWriter::add(int peer, std::uint64_t follows_ticket, const Label& label,
                      const void* payload) {
  Chain& chain = chains_[peer];
  const auto bytes = static_cast<std::uint32_t>(SpillSegment::record_bytes(label.bytes));
  // It fails if the receiver has just ended the spill.
  const auto publish = [&](std::uint32_t filled) {
    std::uint32_t expected = chain.filled;
    return chain.last->filled.compare_exchange_strong(expected, filled);
  };
  if (is_open(peer) && chain.filled + bytes <= chain.last->records.size()) {
    write_record(*chain.last, chain.filled, label, payload);
    if (publish(chain.filled + bytes)) {
      chain.filled += bytes;
      control_.ring(peer);
      return true;
    }
  }

  reclaim(chain, false);
  try {
    if (spare_.empty()) spare_.push_back(memory_.allocate(sizeof(SpillSegment)));
  } catch (const Error&) {
    return false;
  }
  const SharedRange range = chain.segments.emplace_back(spare_.back());
  spare_.pop_back();
  SpillSegment& segment = segment_in(range);
  segment.filled.store(bytes, std::memory_order_relaxed);
  segment.is_read.store(0, std::memory_order_relaxed);
  segment.follows_ticket = follows_ticket;
  write_record(segment, 0, label, payload);
  if (chain.last != nullptr) chain.last->next = range.address;
  if (chain.last == nullptr || !publish(chain.filled | SpillSegment::is_continued)) {
    control_.new_spill(peer, index_).store(range.address, std::memory_order_release);
    control_.rank(peer).spills_begun.fetch_add(1);
  }
  chain.last = &segment;
  chain.filled = bytes;
  control_.ring(peer);
  return true;
}

void SpillWriter::reclaim(Chain& chain, bool even_unread) {
  const auto unread = std::ranges::find_if(chain.segments, [&](const SharedRange& range) {
    return !even_unread && segment_in(range).is_read.load(std::memory_order_acquire) == 0;
  });
  spare_.insert(spare_.end(), chain.segments.begin(), unread);
  chain.segments.erase(chain.segments.begin(), unread);
  if (chain.segments.empty()) chain.last = nullptr;
}

void SpillWriter::tidy() {
  constexpr std::size_t most_spare = 4;
  for (Chain& chain : chains_) reclaim(chain, false);
  for (; spare_.size() > most_spare; spare_.pop_back())
    memory_.release(spare_.back().address, sizeof(SpillSegment));
}

void SpillWriter::forget(int peer) { reclaim(chains_[peer], true); }

SpillSegment* SpillReader::map(Address address) {
  if (address % alignof(SpillSegment) != 0) raise(ErrorCode::system, "a peer sent a damaged spill");
  return reinterpret_cast<SpillSegment*>(memory_.map(address, sizeof(SpillSegment)));
}

void SpillReader::look_for_spill(int sender) {
  std::atomic<Address>& start = control_.new_spill(index_, sender);
  if (start.load(std::memory_order_relaxed) != 0)
    cursors_.push_back({sender, map(start.exchange(0))});
}

void SpillReader::find_new_spills() {
  const std::uint32_t begun = own_.spills_begun.load(std::memory_order_acquire);
  if (std::exchange(begun_, begun) == begun) return;
  for (int sender = 0; sender < control_.size(); ++sender) look_for_spill(sender);
}

bool SpillReader::holds_any_from(int sender) {
  look_for_spill(sender);  // it may have died before it counted the spill
  return std::ranges::find(cursors_, sender, &Cursor::sender) != cursors_.end();
}

const Label* SpillReader::next(Cursor& cursor) {
  while (true) {
    SpillSegment& segment = *cursor.segment;
    std::uint32_t filled = segment.filled.load(std::memory_order_acquire);
    if (cursor.read < (filled & ~SpillSegment::is_continued)) {
      const auto* label = reinterpret_cast<const Label*>(segment.records.data() + cursor.read);
      const std::size_t room = segment.records.size() - cursor.read;
      if (room < sizeof(Label) || room < SpillSegment::record_bytes(label->bytes))
        raise(ErrorCode::system, "a peer sent a damaged spill");
      cursor.read += SpillSegment::record_bytes(label->bytes);
      return label;
    }
    const bool is_continued = (filled & SpillSegment::is_continued) != 0;
    if (!is_continued && !segment.filled.compare_exchange_strong(filled, SpillSegment::is_ended))
      continue;
    cursor = {cursor.sender, is_continued ? map(segment.next) : nullptr};
    segment.is_read.store(1, std::memory_order_release);
    if (!is_continued) return nullptr;
  }
}

}  // namespace stretto::detail
