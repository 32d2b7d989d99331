// Prints the counted tables of docs/one-host.md.
#include <fmt/format.h>

#include "support/codes/kinds.hpp"
#include "tests/traffic/calls.hpp"

namespace {

using namespace traffic;
using stretto::detail::kib;
using stretto::detail::mib;

std::string describe(const Setting& setting) {
  constexpr std::array mappings{"by core", "round robin", "shuffled", "unbound"};
  return fmt::format("{} | {}{}{}", setting.ranks, mappings[static_cast<int>(setting.mapping)],
                     setting.any_order ? ", any order" : "",
                     setting.line_bytes != 64 ? ", 128-byte lines" : "");
}

void print_short(const Setting& setting, stretto_kind kind) {
  // Ranks that do not wait for each other look at all others' progress twice in so many calls.
  const bool runs_ahead = stretto::detail::kind_of(kind).has_root();
  const int calls = runs_ahead ? 54 : 1;
  Host host(setting);
  const Call call{.kind = kind};
  const Counts counts = make_warm_calls(host, call, calls).counts;
  const auto each = [calls](std::size_t lines) { return static_cast<double>(lines) / calls; };
  fmt::print("| {} | {} | {:.1f} | {:.0f} | {:.0f} | {:.0f} | {} |\n",
             stretto::detail::kind_of(kind).name, describe(setting),
             each(counts.moves) / setting.ranks, each(counts.between_caches),
             each(counts.between_nodes), each(counts.between_sockets),
             make_calls(host, call).counts.longest_chain);
}

void print_long(const Setting& setting, const char* algorithm = nullptr) {
  Host host(setting);
  const Outcome outcome =
      make_warm_calls(host, {.bytes = mib, .algorithm = algorithm, .is_in_place = true});
  const auto crossing = static_cast<double>(outcome.counts.bytes_between_sockets);
  const std::size_t least = least_bytes_between_sockets(host, mib);
  fmt::print("| {} | `{}` | {:.2f} | {} | {:.3f} | {:.1f} |\n", describe(setting),
             outcome.algorithm, crossing / mib, least / mib, crossing / static_cast<double>(least),
             static_cast<double>(outcome.longest_piece_bytes) / kib);
}

}  // namespace

int main() {
  fmt::print(
      "| Call of 8 bytes | Ranks | Binding | Lines a rank | Between caches | Between nodes "
      "| Between sockets | Chain |\n");
  for (const int ranks : {16, 48, 96, 192}) print_short({.ranks = ranks}, STRETTO_ALL_REDUCE);
  for (const Mapping mapping : {Mapping::by_socket, Mapping::shuffled, Mapping::unbound})
    print_short({.mapping = mapping}, STRETTO_ALL_REDUCE);
  print_short({.line_bytes = 128}, STRETTO_ALL_REDUCE);
  for (const stretto_kind kind : {STRETTO_BCAST, STRETTO_REDUCE, STRETTO_GATHER, STRETTO_SCATTER,
                                  STRETTO_SCAN, STRETTO_ALL_GATHER, STRETTO_REDUCE_SCATTER})
    print_short({}, kind);

  fmt::print(
      "\n| Ranks | Binding | Algorithm | MiB between sockets | Least possible | Ratio "
      "| Piece, KiB |\n");
  for (const int ranks : {16, 48, 96, 128, 192}) print_long({.ranks = ranks});
  print_long({.mapping = Mapping::by_socket});
  print_long({.mapping = Mapping::shuffled});
  print_long({.mapping = Mapping::by_socket, .any_order = true});
  print_long({}, "staged");
}
