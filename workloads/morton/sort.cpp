// The distributed sort. Ranks group their codes by bucket, find the exact cuts between their
// shares, exchange, and only then sort each bucket. So several ranks do little more work than one.
#include <bit>
#include <numeric>

#include "workloads/morton/phases.hpp"

namespace morton {
namespace {

/// Each round of the search finds this many more bits of every cut's code. A round takes a turn on
/// a shared GPU, so with few cuts it tries many codes for each.
int bits_per_round(std::size_t cuts) {
  return std::max(6, 13 - static_cast<int>(std::bit_width(cuts)));
}

struct Tagged {
  Tagged(Context& context, std::size_t size)
      : codes(context.allocate<Code>(size)), tags(context.allocate<Index>(size)) {}

  [[nodiscard]] SortOutput from(std::size_t offset) {
    return {codes.data() + offset, tags.data() + offset};
  }

  Array<Code> codes;
  Array<Index> tags;
};

template <class T>
Array<T> gather(Context& context, Array<T> in, Index first, const Array<Index>& indices) {
  auto out = context.allocate<T>(indices.size());
  context.engine().for_each(out.size(),
                            steps::Gather<T>{in.data(), first, indices.data(), out.data()});
  return out;
}

/// The place between two ranks' shares: `position` codes go before it.
struct Cut {
  Index position;
  /// The first code after the cut, as far as its bits are known.
  Code code = 0;
  /// Codes below that, on all ranks.
  Index below = 0;
};

/// Finds the `width` bits above `shift` of each cut's code.
void narrow_cuts(Context& context, const Array<Code>& codes, std::vector<Cut>& cuts, int shift,
                 int width) {
  const std::ptrdiff_t digits = 1 << width;
  std::vector<Code> probes;
  for (const Cut& cut : cuts) {
    for (Code digit = 0; digit >> width == 0; ++digit) probes.push_back(cut.code | digit << shift);
  }
  auto below = count_below(context, codes, probes);
  context.communicate([&](auto& comm) { comm.all_reduce(below, stretto::sum); });
  auto candidates = below.begin();
  for (Cut& cut : cuts) {
    const auto best = std::upper_bound(candidates, candidates + digits, cut.position) - 1;
    cut.code = probes[best - below.begin()];
    cut.below = *best;
    candidates += digits;
  }
}

/// For each cut, this rank's codes below it, and then those below it plus `span`.
std::vector<Index> ranges_at(Context& context, const Array<Code>& codes,
                             const std::vector<Cut>& cuts, Code span) {
  std::vector<Code> probes;
  for (const Cut& cut : cuts) probes.insert(probes.end(), {cut.code, cut.code + span});
  return count_below(context, codes, probes);
}

void sort_range(Context& context, Tagged& pairs, std::size_t begin, std::size_t end, int bits) {
  const SortOutput range = pairs.from(begin);
  Tagged sorted(context, end - begin);
  context.engine().sort({range.codes, range.tags, 0, end - begin, bits}, sorted.from(0), {});
  context.engine().post(range.codes, sorted.codes.data(), (end - begin) * sizeof(Code));
  context.engine().post(range.tags, sorted.tags.data(), (end - begin) * sizeof(Index));
}

/// How many of the grouped codes go to each rank. The buckets that are cut get sorted.
std::vector<std::size_t> split(Context& context, Tagged& grouped, Index total, int bits) {
  const Context::Timer timer(context, "split");
  std::vector<Cut> cuts;
  for (int rank = 1; rank < context.size(); ++rank) {
    cuts.push_back({share_start(total, rank, context.size())});
  }
  const int bucket_shift = bits - bucket_bits;
  const auto is_found = [](const Cut& cut) { return cut.below == cut.position; };
  for (int known = bits; known > 0 && !std::ranges::all_of(cuts, is_found);) {
    if (known == bucket_shift) {
      const auto buckets = ranges_at(context, grouped.codes, cuts, Code{1} << bucket_shift);
      for (std::size_t i = 0; i < cuts.size(); ++i) {
        if (i > 0 && cuts[i].code == cuts[i - 1].code) continue;
        sort_range(context, grouped, buckets[2 * i], buckets[2 * i + 1], bits);
      }
    }
    const int width =
        std::min(bits_per_round(cuts.size()), known > bucket_shift ? known - bucket_shift : known);
    known -= width;
    narrow_cuts(context, grouped.codes, cuts, known, width);
  }

  // Of the codes equal to a cut's, the lower ranks' go before it.
  const auto equal = ranges_at(context, grouped.codes, cuts, 1);
  std::vector<Index> ties(cuts.size());
  std::vector<Index> earlier_ties(cuts.size());
  for (std::size_t i = 0; i < cuts.size(); ++i) ties[i] = equal[2 * i + 1] - equal[2 * i];
  context.communicate([&](auto& comm) { comm.exclusive_scan(ties, earlier_ties, stretto::sum); });

  std::vector<std::size_t> counts(context.size(), grouped.codes.size());
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    const Index wanted = cuts[i].position - cuts[i].below;
    counts[i] = equal[2 * i] + std::min(wanted - std::min(wanted, earlier_ties[i]), ties[i]);
  }
  std::adjacent_difference(counts.begin(), counts.end(), counts.begin());
  return counts;
}

class Exchange {
 public:
  Exchange(Context& context, std::vector<std::size_t> sent)
      : context_(context), sent_(std::move(sent)), received_(sent_.size()) {
    const Context::Timer timer(context, "exchange");
    context.communicate([&](auto& comm) { comm.all_to_all(sent_, received_); });
  }

  [[nodiscard]] const std::vector<std::size_t>& received() const { return received_; }

  template <class T>
  Array<T> operator()(Array<T> in) {
    const Context::Timer timer(context_, "exchange");
    auto out = context_.allocate<T>(std::reduce(received_.begin(), received_.end()));
    context_.communicate([&](auto& comm) {
      if (context_.is_on_gpu()) {
        comm.all_to_all_v(stretto::DeviceSpan(in.data(), in.size()), {sent_},
                          stretto::DeviceSpan(out.data(), out.size()), {received_});
      } else {
        comm.all_to_all_v(in.host(), {sent_}, std::span(out.data(), out.size()), {received_});
      }
    });
    in = {};
    return out;
  }

 private:
  Context& context_;
  std::vector<std::size_t> sent_;
  std::vector<std::size_t> received_;
};

/// Leaves each rank its share, as one grouped run from every rank. Returns the runs' lengths.
std::vector<std::size_t> distribute(Context& context, Tree& tree, const Part& input,
                                    bool has_points) {
  const int bits = used_bits(tree.settings.bits);
  Tagged grouped(context, input.size);
  {
    const Context::Timer timer(context, "sort");
    context.engine().group({tree.codes.data(), nullptr, input.first, input.size, bits},
                           grouped.from(0));
    tree.codes = {};
  }
  Exchange exchange(context, split(context, grouped, input.total, bits));
  if (has_points) {
    const Context::Timer timer(context, "sort");
    tree.points = gather(context, std::move(tree.points), input.first, grouped.tags);
  }
  tree.codes = exchange(std::move(grouped.codes));
  tree.order = exchange(std::move(grouped.tags));
  if (has_points) tree.points = exchange(std::move(tree.points));
  return exchange.received();
}

}  // namespace

void sort(Context& context, Tree& tree, const Part& input, bool has_points) {
  const bool is_alone = context.size() == 1;
  std::vector<std::size_t> runs;
  if (!is_alone) runs = distribute(context, tree, input, has_points);

  // Runs lie in rank order, so a stable sort leaves equal codes in the order of the input.
  const Context::Timer timer(context, "sort");
  Tagged sorted(context, tree.codes.size());
  const bool tags_are_order = is_alone || !has_points;
  context.engine().sort({tree.codes.data(), tags_are_order ? tree.order.data() : nullptr, 0,
                         tree.codes.size(), used_bits(tree.settings.bits)},
                        sorted.from(0), runs);
  tree.codes = std::move(sorted.codes);
  if (has_points) tree.points = gather(context, std::move(tree.points), 0, sorted.tags);
  tree.order = tags_are_order ? std::move(sorted.tags)
                              : gather(context, std::move(tree.order), 0, sorted.tags);
}

}  // namespace morton
