#pragma once

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <chrono>
#include <deque>
#include <numeric>
#include <vector>

#include "workloads/common/progress.hpp"
#include "workloads/common/together.hpp"
#include "workloads/wavefront/model/dispatcher.hpp"
#include "workloads/wavefront/model/shader_array.hpp"
#include "workloads/wavefront/simulation.hpp"

namespace wavefront {

/// One rank's part of the GPU, advanced in windows of time. Nothing that an array does can reach
/// another, or come back from L2, in less than L2's latency. So arrays run that long on their own,
/// and then all ranks exchange what they did, and where the next window starts.
class Windows {
 public:
  Windows(stretto::Communicator& comm, const Machine& machine, Memory& memory,
          const Settings& settings)
      : comm_(comm),
        machine_(machine),
        memory_(memory),
        settings_(settings),
        length_(machine.is_timed ? machine.config.l2.latency : untimed_length),
        dispatcher_(machine, length_),
        l2_(machine.config, comm.rank(), comm.size()),
        arena_(static_cast<int>(settings.workers)),
        statuses_(comm.size()),
        counts_(comm.size()) {
    for (u32 array = comm.rank(); array < machine.config.arrays; array += comm.size()) {
      arrays_.emplace_back(machine, array);
    }
  }

  /// Returns the cycle in which the last work-group ended.
  Cycle run(Cycle begin) {
    workloads::Progress progress(settings_.shows_progress && comm_.rank() == 0);
    for (;;) {
      ++cost_.windows;
      const Cycle end = begin + length_;
      advance_arrays(begin, end);
      const Cycle next_event = exchange_packets();
      apply_packets(begin);
      if (dispatcher_.completed() == dispatcher_.total()) return dispatcher_.last_completion();
      begin = std::max(end, std::min(next_event, dispatcher_.next_event()));
      if (begin >= settings_.max_cycles) stop_at_limit();
      progress.report("cycle {}, {} instructions, {} of {} work-groups done", begin, instructions_,
                      dispatcher_.completed(), dispatcher_.total());
    }
  }

  [[nodiscard]] const std::deque<ShaderArray>& arrays() const { return arrays_; }
  [[nodiscard]] const L2& l2() const { return l2_; }
  [[nodiscard]] const HostCost& cost() const { return cost_; }

 private:
  /// In functional mode, the most instructions that a wavefront runs between exchanges.
  static constexpr Cycle untimed_length = 256;
  /// A window with fewer instructions than this is over before other threads could help.
  static constexpr u64 parallel_instructions = 128;
  static constexpr u32 no_array = ~0U;

  /// What a rank says in every window. Few packets ride along, which saves a collective.
  struct Status {
    Cycle next_event = never;
    u64 instructions = 0;
    u32 first_faulty = no_array;
    u32 words = 0;
    std::array<u64, 13> short_packets = {};
  };

  [[nodiscard]] int owner_of(u32 array) const { return static_cast<int>(array % comm_.size()); }
  ShaderArray* local(u32 array) {
    return owner_of(array) == comm_.rank() ? &arrays_[array / comm_.size()] : nullptr;
  }

  template <class Call>
  void collective(const Call& call) {
    const auto start = std::chrono::steady_clock::now();
    call();
    cost_.collective_seconds +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    ++cost_.collectives;
  }

  void advance_arrays(Cycle begin, Cycle end) {
    dispatcher_.run(begin, end, [&](u32 unit, u32 group, Cycle cycle) {
      if (ShaderArray* array = local(unit % machine_.config.arrays)) {
        array->place(unit, group, cycle);
      }
    });
    const auto advance = [&](std::size_t index) {
      if (arrays_[index].next_event() < end) arrays_[index].run(begin, end);
    };
    const auto is_due = [&](const ShaderArray& array) { return array.next_event() < end; };
    if (settings_.workers > 1 && last_work_ >= parallel_instructions &&
        std::ranges::count_if(arrays_, is_due) > 1) {
      // A thread takes the same arrays in every window, so their registers stay in its cache.
      arena_.execute([&] {
        tbb::parallel_for(std::size_t{0}, arrays_.size(), advance, tbb::static_partitioner());
      });
    } else {
      for (std::size_t index = 0; index < arrays_.size(); ++index) advance(index);
    }
  }

  Status own_status() {
    Status status;
    outgoing_.clear();
    for (const ShaderArray& array : arrays_) {
      status.next_event = std::min(status.next_event, array.next_event());
      status.instructions += array.counters().instructions.total();
      if (array.fault()) status.first_faulty = std::min(status.first_faulty, array.number());
      outgoing_.insert(outgoing_.end(), array.packet().begin(), array.packet().end());
    }
    last_work_ = status.instructions - statuses_[comm_.rank()].instructions;
    status.words = outgoing_.size();
    if (status.words <= status.short_packets.size()) {
      std::ranges::copy(outgoing_, status.short_packets.begin());
    }
    return status;
  }

  /// Fills `packets_`, and returns the first event of any array.
  Cycle exchange_packets() {
    const std::array mine = {own_status()};
    collective([&] { comm_.all_gather(mine, statuses_); });
    Status all;
    std::size_t words = 0;
    for (std::size_t rank = 0; rank < statuses_.size(); ++rank) {
      const Status& status = statuses_[rank];
      all.next_event = std::min(all.next_event, status.next_event);
      all.first_faulty = std::min(all.first_faulty, status.first_faulty);
      all.instructions += status.instructions;
      words += counts_[rank] = status.words > status.short_packets.size() ? status.words : 0;
    }
    if (all.first_faulty != no_array) {
      const ShaderArray* const array = local(all.first_faulty);
      workloads::throw_from(comm_, owner_of(all.first_faulty),
                            array != nullptr ? *array->fault() : "");
    }
    instructions_ = all.instructions;
    if (incoming_.size() < words) incoming_.resize(words);
    if (words != 0) {
      collective([&] {
        comm_.all_gather_v(std::span(outgoing_).first(counts_[comm_.rank()]),
                           std::span(incoming_).first(words), {counts_});
      });
    }
    packets_.clear();
    find_packets(std::span(incoming_).first(words));
    for (const Status& status : statuses_) {
      if (status.words <= status.short_packets.size()) {
        find_packets(std::span(status.short_packets).first(status.words));
      }
    }
    std::ranges::sort(packets_, {}, &Packet::array);
    return all.next_event;
  }

  void find_packets(std::span<const u64> words) {
    for (const u64* next = words.data(); next != words.data() + words.size();) {
      next = packets_.emplace_back(next).end();
    }
  }

  void apply_packets(Cycle begin) {
    requests_.clear();
    for (const Packet& packet : packets_) {
      for (const u64 word : packet.requests()) requests_.push_back(std::bit_cast<Request>(word));
    }
    answers_.resize(requests_.size());
    if (!requests_.empty()) {
      l2_.serve(begin, requests_, answers_);
      collective([&] { comm_.all_reduce(answers_, stretto::max); });
    }
    std::span<const u32> answers = answers_;
    for (const Packet& packet : packets_) {
      ShaderArray* const array = local(packet.array());
      apply_effects(packet.effects(),
                    array != nullptr ? array->targets() : std::span<EffectLog::Target>(), memory_);
      for (u32 i = 0; i < packet.completions(); ++i) dispatcher_.hear(packet.completion(i));
      if (array != nullptr) array->close_window(begin, answers.first(packet.requests().size()));
      answers = answers.subspan(packet.requests().size());
    }
  }

  [[noreturn]] void stop_at_limit() {
    std::array first = {no_array};
    std::string where = "between work-groups";
    for (const ShaderArray& array : arrays_) {
      for (const ComputeUnit& unit : array.units()) {
        const auto description = unit.describe_unfinished();
        if (!description || first[0] != no_array) continue;
        first[0] = array.number();
        where = *description;
      }
    }
    comm_.all_reduce(first, stretto::min);
    workloads::throw_from(
        comm_, first[0] == no_array ? 0 : owner_of(first[0]),
        fmt::format("{}: the cycle limit of {} is reached, with {} of {} work-groups done", where,
                    settings_.max_cycles, dispatcher_.completed(), dispatcher_.total()));
  }

  stretto::Communicator& comm_;
  const Machine& machine_;
  Memory& memory_;
  const Settings& settings_;
  Cycle length_;
  Dispatcher dispatcher_;
  L2 l2_;
  std::deque<ShaderArray> arrays_;
  tbb::task_arena arena_;
  HostCost cost_;
  u64 instructions_ = 0;
  u64 last_work_ = 0;

  std::vector<Status> statuses_;
  std::vector<std::size_t> counts_;
  std::vector<u64> outgoing_;
  std::vector<u64> incoming_;
  std::vector<Packet> packets_;
  std::vector<Request> requests_;
  std::vector<u32> answers_;
};

}  // namespace wavefront
