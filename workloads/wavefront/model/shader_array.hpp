#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "workloads/wavefront/model/compute_unit.hpp"

namespace wavefront {

/// What an array tells all ranks after a window: a header, and then the three lists.
class Packet {
 public:
  struct Header {
    u64 array : 16;
    u64 completions : 16;
    u64 requests : 32;
    u64 effect_words;
  };

  static constexpr std::size_t header_words = sizeof(Header) / sizeof(u64);
  static constexpr std::size_t completion_words = sizeof(Completion) / sizeof(u64);

  explicit Packet(const u64* words)
      : header_(read_as<Header>(reinterpret_cast<const std::byte*>(words))),
        lists_(words + header_words) {}

  [[nodiscard]] u32 array() const { return header_.array; }
  [[nodiscard]] std::span<const u64> requests() const { return {lists_, header_.requests}; }
  [[nodiscard]] std::span<const u64> effects() const {
    return {lists_ + header_.requests, header_.effect_words};
  }
  [[nodiscard]] u32 completions() const { return header_.completions; }
  [[nodiscard]] Completion completion(u32 index) const {
    return read_as<Completion>(reinterpret_cast<const std::byte*>(completion_at(index)));
  }
  [[nodiscard]] const u64* end() const { return completion_at(completions()); }

 private:
  [[nodiscard]] const u64* completion_at(u32 index) const {
    return lists_ + header_.requests + header_.effect_words + index * completion_words;
  }

  Header header_;
  const u64* lists_;
};

/// The compute units that share an instruction and a scalar cache: the piece of the GPU that a
/// rank or a thread takes. Within a window it needs nothing from any other.
class alignas(128) ShaderArray {
 public:
  ShaderArray(const Machine& machine, u32 number)
      : number_(number), arrays_(machine.config.arrays), context_(machine) {
    // Consecutive compute units lie in different arrays, so a small grid spreads over them.
    for (u32 unit = number; unit < machine.config.compute_units(); unit += arrays_) {
      units_.emplace_back(machine, context_, unit);
    }
  }

  /// Takes effect in the next `run`, so that its thread sets the registers up.
  void place(u32 unit, u32 group, Cycle cycle) {
    placements_.push_back({unit / arrays_, group, cycle});
    next_event_ = std::min(next_event_, cycle);
  }

  void run(Cycle begin, Cycle end) {
    context_.link.receive(answered_from_, answers_);
    context_.window_end = end;
    try {
      for (const Placement& placement : placements_) {
        units_[placement.index].place(placement.group, placement.cycle);
      }
      for (ComputeUnit& unit : units_) unit.run();
    } catch (const std::exception& error) {
      fault_ = error.what();
    }
    placements_.clear();
    write_packet(begin, end);
    next_event_ = context_.link.next_event();
    for (const ComputeUnit& unit : units_) next_event_ = std::min(next_event_, unit.next_event());
  }

  /// Empty if it has nothing to tell.
  [[nodiscard]] std::span<const u64> packet() const { return packet_; }
  [[nodiscard]] std::span<const EffectLog::Target> targets() const {
    return context_.log.targets();
  }

  /// Ends a window in which it sent a packet. The answers too wait for its thread.
  void close_window(Cycle begin, std::span<const u32> answers) {
    answers_.assign(answers.begin(), answers.end());
    answered_from_ = begin;
    context_.log.clear();
    packet_.clear();
  }

  [[nodiscard]] u32 number() const { return number_; }
  [[nodiscard]] Cycle next_event() const { return next_event_; }
  [[nodiscard]] const std::optional<std::string>& fault() const { return fault_; }
  [[nodiscard]] const Counters& counters() const { return context_.counters; }
  [[nodiscard]] const std::deque<ComputeUnit>& units() const { return units_; }

 private:
  struct Placement {
    u32 index;
    u32 group;
    Cycle cycle;
  };

  void write_packet(Cycle begin, Cycle end) {
    const std::span<const u64> effects = context_.log.words();
    packet_.resize(Packet::header_words);
    context_.link.send(begin, end, packet_);
    const Packet::Header header = {number_, context_.completions.size(),
                                   packet_.size() - Packet::header_words, effects.size()};
    std::memcpy(packet_.data(), &header, sizeof header);
    packet_.insert(packet_.end(), effects.begin(), effects.end());
    for (const Completion& completion : context_.completions) {
      for (const u64 word : std::bit_cast<std::array<u64, Packet::completion_words>>(completion)) {
        packet_.push_back(word);
      }
    }
    context_.completions.clear();
    if (packet_.size() == Packet::header_words) packet_.clear();
  }

  u32 number_;
  u32 arrays_;
  ArrayContext context_;
  std::deque<ComputeUnit> units_;
  std::vector<Placement> placements_;
  std::vector<u64> packet_;
  std::vector<u32> answers_;
  Cycle answered_from_ = 0;
  Cycle next_event_ = never;
  std::optional<std::string> fault_;
};

}  // namespace wavefront
