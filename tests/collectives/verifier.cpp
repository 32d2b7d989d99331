#include "tests/collectives/verifier.hpp"

#include <array>
#include <deque>
#include <map>
#include <stdexcept>

#include "tests/support/kinds.hpp"
#include "tests/support/reference.hpp"

namespace test {
namespace {

using namespace stretto::detail;

constexpr std::size_t cell_bytes = 2;

enum class State : std::uint8_t { empty, raw, partial, partial_tail, finished, count };

/// An expression is known by its hash.
struct Cell {
  std::uint64_t value = 0;
  State state = State::empty;
  bool is_being_received = false;
  std::uint16_t senders = 0;
};

void require(bool holds, const char* fault) {
  if (!holds) throw std::logic_error(fault);
}

std::size_t count_between(const Scenario& scenario, int giver, int taker) {
  if (scenario.kind < STRETTO_SCATTER_V) return scenario.count;
  int key = is_personal(scenario.kind) ? taker : giver;
  if (scenario.kind == STRETTO_ALL_TO_ALL_V) key = giver + (scenario.in_place ? 1 : 5) * taker;
  return mix(key) % (scenario.count + 1);
}

std::vector<Block> blocks_of(const Scenario& scenario, int rank, int size, bool of_input) {
  std::vector<Block> blocks;
  const bool has_many = of_input ? is_personal(scenario.kind) : collects(scenario.kind);
  if (!(of_input ? gives : takes)(scenario.kind, rank, scenario.root)) return blocks;
  for (int other = 0; other < (has_many ? size : 1); ++other) {
    blocks.push_back(
        {blocks.empty() ? 0 : blocks.back().offset + blocks.back().count,
         of_input ? count_between(scenario, rank, other) : count_between(scenario, other, rank)});
  }
  return blocks;
}

std::uint64_t leaf(int giver, int block, std::size_t index) {
  return mix((static_cast<std::uint64_t>(giver) << 44U) +
             (static_cast<std::uint64_t>(block) << 24U) + index);
}

struct Rank {
  Cursor cursor;
  std::array<std::vector<Cell>, 3> memory;
  std::array<std::span<Cell>, 3> areas;  // by Area; in place, two lie in one memory
  std::vector<Block> output_blocks;
  bool is_in_place = false;
  int pending = 0;
};

struct Message {
  bool is_send;
  std::span<Cell> cells;
  std::size_t total;
};

class Machine {
 public:
  Machine(const Placement& placement, const Scenario& scenario,
          const std::vector<Schedule>& schedules)
      : placement_(placement),
        scenario_(scenario),
        ranks_(placement.size()),
        unmatched_(ranks_.size()) {
    for (int id = 0; id < placement.size(); ++id) {
      ranks_[id].cursor = Cursor(schedules[id]);
      lay_out(id, schedules[id].scratch_bytes);
      runnable_.push_back(id);
    }
  }

  void run(std::vector<std::size_t>& bytes_out) {
    for (; !runnable_.empty(); runnable_.pop_front()) advance(runnable_.front(), bytes_out);
    for (const Rank& rank : ranks_) require(rank.cursor.at_end() && rank.pending == 0, "deadlock");
    for (int id = 0; id < placement_.size(); ++id) check_output(id);
    for (const std::vector<bool>& heard : heard_from_) {
      require(std::find(heard.begin(), heard.end(), false) == heard.end(),
              "a rank left the barrier early");
    }
  }

 private:
  void lay_out(int id, std::size_t scratch_bytes) {
    Rank& rank = ranks_[id];
    const stretto_kind kind = scenario_.kind;
    const std::vector<Block> in = blocks_of(scenario_, id, placement_.size(), true);
    const std::vector<Block>& out = rank.output_blocks =
        blocks_of(scenario_, id, placement_.size(), false);
    const auto length = [](const std::vector<Block>& blocks) {
      return blocks.empty() ? 0 : blocks.back().offset + blocks.back().count;
    };
    rank.is_in_place = (scenario_.in_place || kind == STRETTO_BCAST) && !in.empty() && !out.empty();
    rank.memory = {std::vector<Cell>(std::max(length(in), length(out))),
                   std::vector<Cell>(length(out)), std::vector<Cell>(scratch_bytes / cell_bytes)};
    const bool uses_first_block = kind == STRETTO_REDUCE_SCATTER && id % 2 == 1;
    const std::size_t in_start = rank.is_in_place && out.size() > in.size() ? out[id].offset : 0;
    const std::size_t out_start =
        rank.is_in_place && in.size() > out.size() && !uses_first_block ? in[id].offset : 0;
    rank.areas = {std::span(rank.memory[0]).subspan(in_start, length(in)),
                  std::span(rank.memory[rank.is_in_place ? 0 : 1]).subspan(out_start, length(out)),
                  rank.memory[2]};
    for (std::size_t block = 0; block < in.size(); ++block) {
      for (std::size_t i = 0; i < in[block].count; ++i) {
        rank.areas[0][in[block].offset + i] = {leaf(id, static_cast<int>(block), i), State::raw};
      }
    }
    if (kind == STRETTO_BARRIER) heard_from_.emplace_back(ranks_.size(), false)[id] = true;
  }

  static std::span<Cell> cells_of(const Rank& rank, const Region& region, bool is_written) {
    const std::size_t length = rank.cursor.count() * region.element_bytes / cell_bytes;
    if (length == 0) return {};
    const std::size_t first = rank.cursor.offset(region) / cell_bytes;
    const std::span<Cell> area = rank.areas[static_cast<std::size_t>(region.area)];
    require(first + length <= area.size(), "out of bounds");
    require(!is_written || region.area != Area::input, "the input is written");
    require(region.element_bytes == (region.partial ? 4 : 2), "a region of the wrong precision");
    return area.subspan(first, length);
  }

  static void check_free(std::span<const Cell> cells, bool is_written) {
    for (const Cell& cell : cells) {
      require(!cell.is_being_received && (!is_written || cell.senders == 0),
              "memory in flight is used");
    }
  }

  static void copy(std::span<const Cell> from, std::span<Cell> to) {
    for (std::size_t i = 0; i < from.size(); ++i) {
      to[i].value = from[i].value;
      to[i].state = from[i].state;
    }
  }

  void advance(int id, std::vector<std::size_t>& bytes_out) {
    Rank& rank = ranks_[id];
    for (; !rank.cursor.at_end(); rank.cursor.advance()) {
      const Step& step = rank.cursor.step();
      if (step.action == Action::wait) {
        if (rank.pending != 0) return;
      } else if (step.action == Action::send || step.action == Action::receive) {
        post(id, step, bytes_out);
      } else if (step.action == Action::write_count || step.action == Action::check_count) {
        use_count(id, step);
      } else {
        compute(rank, step);
      }
    }
  }

  /// A count fills 64 bits, and remembers who wrote it.
  void use_count(int id, const Step& step) {
    const std::span<Cell> scratch = ranks_[id].areas[static_cast<std::size_t>(Area::scratch)];
    const std::size_t first = step.region.offset / cell_bytes;
    constexpr std::size_t length = sizeof(std::uint64_t) / cell_bytes;
    require(step.region.area == Area::scratch && first + length <= scratch.size(), "out of bounds");
    const bool writes = step.action == Action::write_count;
    const std::uint64_t writer = writes ? id : step.peer;
    check_free(scratch.subspan(first, length), writes);
    for (Cell& cell : scratch.subspan(first, length)) {
      if (writes) cell = {step.length.count << 20U | writer, State::count};
      require(cell.state == State::count && cell.value % (1U << 20U) == writer,
              "a count is missing");
      require(cell.value >> 20U == step.length.count, "counts differ");
    }
  }

  void post(int id, const Step& step, std::vector<std::size_t>& bytes_out) {
    require(step.peer >= 0 && step.peer < placement_.size() && step.peer != id, "no such peer");
    const bool is_send = step.action == Action::send;
    Message send{is_send, cells_of(ranks_[id], step.region, !is_send), step.length.total};
    check_free(send.cells, !is_send);
    for (Cell& cell : send.cells)
      is_send ? void(++cell.senders) : void(cell.is_being_received = true);
    ++ranks_[id].pending;

    const int from = is_send ? id : step.peer;
    const int to = is_send ? step.peer : id;
    if (is_send && !heard_from_.empty()) news_[{from, to}].push_back(heard_from_[from]);
    const auto [first, end] = unmatched_[to].equal_range(from);
    if (first == end || first->second.is_send == is_send) {
      unmatched_[to].emplace(from, send);
      return;
    }
    Message receive = first->second;
    unmatched_[to].erase(first);
    if (!is_send) std::swap(send, receive);
    require(send.cells.size() == receive.cells.size() && send.total == receive.total,
            "lengths differ");
    copy(send.cells, receive.cells);
    for (Cell& cell : send.cells) --cell.senders;
    for (Cell& cell : receive.cells) cell.is_being_received = false;
    if (placement_.host_of(from) != placement_.host_of(to)) {
      bytes_out[placement_.host_of(from)] += send.cells.size() * cell_bytes;
    }
    if (!heard_from_.empty()) pass_news(from, to);
    --ranks_[id].pending;
    if (--ranks_[step.peer].pending == 0) runnable_.push_back(step.peer);
  }

  void pass_news(int from, int to) {
    std::deque<std::vector<bool>>& queue = news_[{from, to}];
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
      if (queue.front()[rank]) heard_from_[to][rank] = true;
    }
    queue.pop_front();
  }

  [[nodiscard]] std::uint64_t combine(std::uint64_t left, std::uint64_t right) const {
    return scenario_.any_order ? left + right : mix(left * 3 + mix(right));
  }

  void compute(const Rank& rank, const Step& step) {
    const std::span<Cell> target = cells_of(rank, step.region, true);
    const std::span<const Region> regions = rank.cursor.sources();
    sources_.clear();
    for (const Region& region : regions) {
      const std::span<Cell> source = sources_.emplace_back(cells_of(rank, region, false));
      check_free(source, false);
      const bool is_same = source.data() == target.data() && source.size() == target.size();
      require(is_same || std::less_equal<>()(source.data() + source.size(), target.data()) ||
                  std::less_equal<>()(target.data() + target.size(), source.data()),
              "a source and its target overlap");
      require(!region.partial || regions.size() == 2 || step.action == Action::copy,
              "a partial result among other than two operands");
    }
    require(step.action != Action::copy || regions[0].partial == step.region.partial,
            "a copy changes the precision");
    if (step.action == Action::copy && sources_[0].data() == target.data()) return;
    check_free(target, true);
    if (step.action == Action::copy) return copy(sources_[0], target);

    const auto width = [](const Region& region) { return region.element_bytes / cell_bytes; };
    for (std::size_t i = 0; i < rank.cursor.count(); ++i) {
      values_.clear();
      for (std::size_t source = 0; source < regions.size(); ++source) {
        const Cell& cell = sources_[source][i * width(regions[source])];
        require(cell.state == (regions[source].partial ? State::partial : State::raw),
                "an operand is missing, or already rounded");
        values_.push_back(cell.value);
      }
      Cell* result = &target[i * width(step.region)];
      result[0] = {promised_tree(values_, [this](auto a, auto b) { return combine(a, b); }),
                   step.region.partial ? State::partial : State::finished};
      if (step.region.partial) result[1] = {0, State::partial_tail};
    }
  }

  /// Every rank's result for one element of one block.
  const std::vector<std::uint64_t>& reduced(int block, std::size_t index) {
    std::vector<std::uint64_t>& values = reduced_[{block, index}];
    if (!values.empty()) return values;
    for (int giver = 0; giver < placement_.size(); ++giver)
      values.push_back(leaf(giver, block, index));
    const auto join = [this](auto a, auto b) { return combine(a, b); };
    if (is_scan(scenario_.kind)) {
      promised_scan(values, join);
    } else {
      values = {promised_tree(values, join)};
    }
    return values;
  }

  void check_output(int id) {
    const Rank& rank = ranks_[id];
    const stretto_kind kind = scenario_.kind;
    const int own_block = is_personal(kind) ? id : 0;
    const int scan_rank = id - (kind == STRETTO_EXCLUSIVE_SCAN ? 1 : 0);
    for (std::size_t block = 0; block < rank.output_blocks.size(); ++block) {
      for (std::size_t i = 0; i < rank.output_blocks[block].count; ++i) {
        Cell expected{leaf(collects(kind) ? static_cast<int>(block) : scenario_.root, own_block, i),
                      State::raw};
        if (scan_rank < 0) {
          expected = rank.is_in_place ? Cell{leaf(0, 0, i), State::raw} : Cell{};
        } else if (reduces(kind)) {
          expected = {reduced(own_block, i)[is_scan(kind) ? scan_rank : 0], State::finished};
        }
        const Cell& cell = rank.areas[1][rank.output_blocks[block].offset + i];
        require(cell.value == expected.value && cell.state == expected.state, "an output is wrong");
      }
    }
  }

  const Placement& placement_;
  const Scenario& scenario_;
  std::vector<Rank> ranks_;
  std::vector<std::multimap<int, Message>> unmatched_;  // by receiver, then sender, in order
  std::deque<int> runnable_;
  std::vector<std::span<Cell>> sources_;
  std::vector<std::uint64_t> values_;
  std::map<std::pair<int, std::size_t>, std::vector<std::uint64_t>> reduced_;
  // For barriers: who each rank knows to have entered, and what each signal in flight tells.
  std::vector<std::vector<bool>> heard_from_;
  std::map<std::pair<int, int>, std::deque<std::vector<bool>>> news_;
};

}  // namespace

Shape shape_for(const Scenario& scenario, int rank, int size) {
  const stretto_kind kind = scenario.kind;
  Shape shape{kind,
              scenario.count,
              scenario.root,
              2,
              reduces(kind) ? 4U : 2U,
              scenario.any_order,
              scenario.in_place && is_personal(kind) && collects(kind)};
  if (shape.is_variable()) {
    shape.count = 0;
    shape.input_blocks = blocks_of(scenario, rank, size, true);
    shape.output_blocks = blocks_of(scenario, rank, size, false);
  }
  return shape;
}

Verdict verify(const Algorithm& algorithm, const Placement& placement, const Scenario& scenario,
               const Tamper& tamper) {
  Verdict verdict{{}, std::vector<std::size_t>(placement.hosts())};
  std::vector<Schedule> schedules;
  for (int rank = 0; rank < placement.size(); ++rank) {
    const Shape shape = shape_for(scenario, rank, placement.size());
    schedules.push_back(build_schedule(
        algorithm, {placement, shape, scenario.link, scenario.segment_bytes, scenario.variant},
        rank));
    verdict.scratch_bytes = std::max(verdict.scratch_bytes, schedules.back().scratch_bytes);
  }
  if (tamper) tamper(schedules);
  try {
    Machine(placement, scenario, schedules).run(verdict.bytes_out);
  } catch (const std::logic_error& fault) {
    verdict.fault = fault.what();
  }
  return verdict;
}

}  // namespace test
