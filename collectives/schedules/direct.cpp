// Direct exchange: each piece of the data goes straight to its owner, all at once, and the owner
// evaluates the promised tree. It takes the fewest steps and bytes, but a message for every peer.
//
// Across hosts each owner has an agent on every other host. The agent reduces its host's parts
// before they leave, and passes on what arrives, so nothing crosses to a host twice.
#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/subtrees.hpp"

namespace stretto::detail {
namespace {

struct Piece {
  int owner;
  std::size_t offset;
  Length length;
};

/// Reduces every rank's input at each piece, and leaves the result with the piece's owner.
class Reducer {
 public:
  explicit Reducer(Builder& steps)
      : plan_(steps),
        parts_(steps.placement().parts(steps.shape().any_order)),
        host_(steps.placement().host_of(steps.rank())) {
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      const std::vector<int>& ranks = parts_[part];
      if (steps.placement().host_of(ranks.front()) == host_) local_parts_.push_back(part);
      if (std::binary_search(ranks.begin(), ranks.end(), steps.rank())) own_part_ = part;
    }
  }

  /// `to` receives this rank's piece. A rank owns one at most.
  void run(std::span<const Piece> pieces, Region to) {
    std::vector<Duty> duties;
    const Piece* own = nullptr;
    for (const Piece& piece : pieces) {
      if (piece.owner == plan_.rank()) own = &piece;
      meet_on_host(piece, duties);
    }
    plan_.wait();

    std::vector<Region> values(parts_.size());
    for (const Duty& duty : duties) {
      const Length length = duty.piece->length;
      Region value = duty.operands.front();
      if (parts_.size() == 1) {
        plan_.reduce(duty.operands, to, length);
      } else if (duty.operands.size() > 1) {
        value = plan_.scratch(length.count, true);
        plan_.reduce(duty.operands, value, length);
      }
      if (duty.piece == own) {
        values[duty.part] = value;
      } else {
        plan_.send(duty.piece->owner, value, length);
      }
    }
    if (own != nullptr) receive_parts(*own, values);
    plan_.wait();
    if (own != nullptr && parts_.size() > 1) combine(values, to, own->length);
  }

 private:
  /// A part's share of a piece, which this rank reduces and delivers.
  struct Duty {
    const Piece* piece;
    std::size_t part;
    std::vector<Region> operands;
  };

  [[nodiscard]] int reducer_of(std::size_t part, const Piece& piece) const {
    const std::vector<int>& ranks = parts_[part];
    const Placement& placement = plan_.placement();
    return ranks.size() == 1 ? ranks.front()
                             : placement.agent(placement.host_of(ranks.front()), piece.owner);
  }

  void meet_on_host(const Piece& piece, std::vector<Duty>& duties) {
    const Region mine = plan_.input(piece.offset);
    for (const std::size_t part : local_parts_) {
      const int reducer = reducer_of(part, piece);
      if (reducer != plan_.rank()) {
        if (part == own_part_) plan_.send(reducer, mine, piece.length);
        continue;
      }
      Duty& duty = duties.emplace_back(Duty{&piece, part, {}});
      for (const int rank : parts_[part]) {
        duty.operands.push_back(rank == reducer ? mine : plan_.scratch(piece.length.count, false));
        if (rank != reducer) plan_.receive(rank, duty.operands.back(), piece.length);
      }
    }
  }

  void receive_parts(const Piece& piece, std::vector<Region>& values) {
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      const int reducer = reducer_of(part, piece);
      if (reducer == plan_.rank()) continue;
      values[part] = plan_.scratch(piece.length.count, parts_[part].size() > 1);
      plan_.receive(reducer, values[part], piece.length);
    }
  }

  void combine(std::span<const Region> values, Region to, Length length) {
    std::vector<Operand> operands;
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      const int first = parts_[part].front();
      operands.push_back({first, first + static_cast<int>(parts_[part].size()), values[part]});
    }
    combine_run(plan_, operands, to, length);
  }

  Builder& plan_;
  const std::vector<std::vector<int>>& parts_;
  int host_;
  std::vector<std::size_t> local_parts_;
  std::size_t own_part_ = 0;
};

/// Copies each piece of the output from its owner to all ranks.
void spread(Builder& steps, std::span<const Piece> pieces) {
  const Placement& placement = steps.placement();
  const int rank = steps.rank();
  const int host = placement.host_of(rank);
  const auto pass_on = [&](const Piece& piece) {
    for (const int neighbour : placement.ranks_on(host)) {
      if (neighbour != rank) steps.send(neighbour, steps.output(piece.offset), piece.length);
    }
  };
  for (const Piece& piece : pieces) {
    if (piece.owner == rank) {
      for (int step = 1; step < placement.hosts(); ++step) {
        steps.send(placement.agent((host + step) % placement.hosts(), rank),
                   steps.output(piece.offset), piece.length);
      }
    } else if (placement.agent(host, piece.owner) == rank) {
      steps.receive(piece.owner, steps.output(piece.offset), piece.length);
    }
  }
  if (placement.hosts() > 1) steps.wait();
  for (const Piece& piece : pieces) {
    if (const int agent = placement.agent(host, piece.owner); agent == rank) {
      pass_on(piece);
    } else {
      steps.receive(agent, steps.output(piece.offset), piece.length);
    }
  }
}

/// Cuts a segment among some of `owners`, into pieces that are worth a message.
std::vector<Piece> slices(const Builder& steps, std::span<const int> owners, std::size_t first,
                          std::size_t count) {
  const std::size_t parts = std::min(owners.size(), divide_up(count, steps.segment(most_slices)));
  std::vector<Piece> pieces;
  for (std::size_t index = 0; index < parts; ++index) {
    const Block share = share_of(count, parts, index);
    pieces.push_back({owners[index * owners.size() / parts], first + share.offset, share.count});
  }
  return pieces;
}

/// Few owners each receive a whole segment from every rank, so the segment shrinks to match.
std::size_t segment_for(const Builder& steps, std::size_t owners) {
  return steps.segment(divide_up(steps.size(), owners));
}

const Piece* own_piece(const Builder& steps, std::span<const Piece> pieces) {
  const auto found = std::find_if(pieces.begin(), pieces.end(),
                                  [&](const Piece& piece) { return piece.owner == steps.rank(); });
  return found == pieces.end() ? nullptr : &*found;
}

}  // namespace

void direct_scatter(Builder& steps) {
  steps.over_blocks(steps.segment(), [&] {
    const int root = steps.shape().root;
    const Length mine = steps.whole(steps.output_block(0));
    if (steps.rank() != root) {
      steps.receive(root, steps.output(), mine);
      return;
    }
    for (int rank = 0; rank < steps.size(); ++rank) {
      const Block block = steps.input_block(rank);
      if (rank != root) steps.send(rank, steps.input(block.offset), steps.whole(block));
    }
    steps.copy(steps.input(steps.input_block(root).offset), steps.output(), mine);
  });
}

void direct_gather(Builder& steps) {
  steps.over_blocks(steps.segment(), [&] {
    const int root = steps.shape().root;
    const Length mine = steps.whole(steps.input_block(0));
    if (steps.rank() != root) {
      steps.send(root, steps.input(), mine);
      return;
    }
    for (int rank = 0; rank < steps.size(); ++rank) {
      const Block block = steps.output_block(rank);
      if (rank != root) steps.receive(rank, steps.output(block.offset), steps.whole(block));
    }
    steps.copy(steps.input(), steps.output(steps.output_block(root).offset), mine);
  });
}

void direct_all_gather(Builder& steps) {
  steps.over_blocks(steps.segment(), [&] {
    std::vector<Piece> pieces;
    for (int rank = 0; rank < steps.size(); ++rank) {
      const Block block = steps.output_block(rank);
      pieces.push_back({rank, block.offset, steps.whole(block)});
    }
    const Piece& own = pieces[steps.rank()];
    steps.copy(steps.input(), steps.output(own.offset), own.length);
    spread(steps, pieces);
  });
}

void direct_reduce(Builder& steps) {
  const Placement& placement = steps.placement();
  const int root = steps.shape().root;
  // A slice reduced on another host would cross the network twice.
  const Peers owners =
      placement.has_two_levels() ? placement.neighbours(root) : placement.everyone(root);
  Reducer reducer(steps);
  const std::size_t segment = segment_for(steps, owners.size());
  steps.in_segments(steps.shape().count, segment, [&](std::size_t first, std::size_t count) {
    const std::vector<Piece> pieces = slices(steps, owners.ranks, first, count);
    const Piece* own = own_piece(steps, pieces);
    Region result;
    if (own != nullptr) {
      result = steps.rank() == root ? steps.output(own->offset)
                                    : steps.scratch(own->length.count, false);
    }
    reducer.run(pieces, result);
    if (steps.rank() != root && own != nullptr) steps.send(root, result, own->length);
    for (const Piece& piece : pieces) {
      if (steps.rank() == root && &piece != own) {
        steps.receive(piece.owner, steps.output(piece.offset), piece.length);
      }
    }
  });
}

void direct_reduce_scatter(Builder& steps) {
  Reducer reducer(steps);
  const auto reduce_blocks = [&](std::size_t first, std::size_t count) {
    std::vector<Piece> pieces;
    for (int rank = 0; rank < steps.size(); ++rank) {
      const Block block = steps.input_block(rank);
      pieces.push_back(
          {rank, block.offset + first, {std::min(count, block.count), steps.whole(block).total}});
    }
    reducer.run(pieces, steps.output(first));
  };
  const std::size_t segment = steps.segment(steps.size());
  if (!steps.shape().is_variable()) {
    steps.in_segments(steps.shape().count, segment, reduce_blocks);
    return;
  }
  steps.over_blocks(segment, [&] { reduce_blocks(0, segment); });
}

void direct_all_reduce(Builder& steps) {
  const Peers owners = steps.placement().everyone(steps.rank());
  Reducer reducer(steps);
  steps.in_segments(steps.shape().count, steps.segment(),
                    [&](std::size_t first, std::size_t count) {
                      const std::vector<Piece> pieces = slices(steps, owners.ranks, first, count);
                      const Piece* own = own_piece(steps, pieces);
                      reducer.run(pieces, steps.output(own != nullptr ? own->offset : 0));
                      spread(steps, pieces);
                    });
}

}  // namespace stretto::detail
