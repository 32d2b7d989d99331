// A first pass counts each piece's lines and rows. So the second parses straight into place, and
// knows the number of a bad line.
#include "workloads/morton/program/rows.hpp"

#include <oneapi/tbb/parallel_for.h>

#include <exception>

namespace morton {
namespace {

constexpr std::size_t piece_bytes = 1 << 20;
constexpr std::size_t pieces_between_reports = 64;

/// The lines that start in a range of bytes.
struct Piece {
  std::uint64_t begin;
  std::uint64_t end;
  std::uint64_t lines = 0;
  Index rows = 0;
  std::uint64_t first_line = 0;
  Index first_row = 0;
};

/// A line that is too long may be cut, but stays too long.
template <class Visit>
void for_each_line(const InputFile& file, const Place& start, const Piece& piece,
                   const Visit& visit) {
  const std::size_t lead = piece.begin == start.offset ? 0 : 1;
  const std::size_t size = piece.end - piece.begin + lead;
  const std::string bytes = file.read(piece.begin - lead, size + longest_line + 1);
  const auto end_of_line = [&](std::size_t at) {
    return std::min(bytes.find(start.newline, at), bytes.size());
  };
  for (std::size_t at = lead == 0 ? 0 : end_of_line(0) + 1; at < size;) {
    const std::size_t end = end_of_line(at);
    visit(std::string_view(bytes).substr(at, end - at));
    at = end + 1;
  }
}

/// Throws what the first bad piece threw, whichever ran first.
void for_each_piece(Context& context, std::vector<Piece>& pieces, double done_before,
                    const std::function<void(Piece&)>& work) {
  for (std::size_t first = 0; first < pieces.size(); first += pieces_between_reports) {
    const double done = static_cast<double>(first) / static_cast<double>(pieces.size());
    context.on_progress("read", done_before + done / 2);
    std::vector<std::exception_ptr> problems(
        std::min(pieces_between_reports, pieces.size() - first));
    tbb::parallel_for(std::size_t{0}, problems.size(), [&](std::size_t i) {
      try {
        work(pieces[first + i]);
      } catch (const std::exception&) {
        problems[i] = std::current_exception();
      }
    });
    for (const auto& problem : problems) {
      if (problem) std::rethrow_exception(problem);
    }
  }
}

/// `own_first_row` is where this rank's rows start. Returns the line of the row after the limit, or
/// 0.
std::uint64_t parse_piece(const InputFile& file, const Place& start, const Piece& piece,
                          Index own_first_row, const RowReader& reader) {
  const Index end = piece.first_row + piece.rows;
  std::uint64_t line = piece.first_line - 1;
  Index row = piece.first_row;
  Fields fields;
  for_each_line(file, start, piece, [&](std::string_view text) {
    if (row > reader.limit) return;
    ++line;
    if (text.size() > longest_line) file.fail_at(line, "the line is longer than 64 KiB");
    if (!reader.is_row(text)) return;
    file.at_line(line, [&] {
      if (row == reader.limit) {
        reader.check_next(text);
      } else if (row < end) {
        reader.parse(text, row - own_first_row, fields);
      }
    });
    ++row;
  });
  if (row > reader.limit ? end <= reader.limit : row != end)
    file.fail("it changed while it was being read");
  return row > reader.limit ? line : 0;
}

/// Cuts this rank's share of `bytes` into pieces, and counts their lines and rows.
std::vector<Piece> counted_pieces(Context& context, const InputFile& file, const Place& start,
                                  std::uint64_t bytes, const RowReader& reader) {
  const auto share = [&](int rank) {
    return start.offset + share_start(bytes, rank, context.size());
  };
  const std::uint64_t end = share(context.rank() + 1);
  std::vector<Piece> pieces;
  for (std::uint64_t begin = share(context.rank()); begin < end; begin += piece_bytes) {
    pieces.push_back({begin, std::min(begin + piece_bytes, end)});
  }
  context.together([&] {
    for_each_piece(context, pieces, 0, [&](Piece& piece) {
      for_each_line(file, start, piece, [&](std::string_view text) {
        ++piece.lines;
        piece.rows += reader.is_row(text) ? 1 : 0;
      });
    });
  });
  return pieces;
}

/// A little more than the bytes of `rows` rows, if they are like the first ones.
std::uint64_t estimated_bytes(const InputFile& file, const Place& start, Index rows) {
  const std::string sample = file.read(start.offset, longest_line);
  const std::uint64_t row_bytes =
      sample.size() / (std::ranges::count(sample, start.newline) + 1) + 2;
  return (std::min(rows, file.size() / row_bytes) + 2) * row_bytes;
}

}  // namespace

RowsRead read_rows(Context& context, const InputFile& file, const Place& start,
                   const RowReader& reader) {
  // One frame of a long trajectory must not cost a pass over all of it.
  const std::uint64_t rest = file.size() - start.offset;
  std::uint64_t bytes = 0;
  context.together([&] { bytes = estimated_bytes(file, start, reader.limit); });
  std::vector<Piece> pieces;
  std::array<Index, 1> all_rows{};
  std::array<std::uint64_t, 2> own{};  // lines and rows
  for (;; bytes += bytes / 2) {
    pieces = counted_pieces(context, file, start, std::min(bytes, rest), reader);
    own = {};
    for (Piece& piece : pieces) {
      piece.first_line = std::exchange(own[0], own[0] + piece.lines);
      piece.first_row = std::exchange(own[1], own[1] + piece.rows);
    }
    all_rows[0] = own[1];
    context.communicate([&](auto& comm) { comm.all_reduce(all_rows, stretto::sum); });
    if (all_rows[0] > reader.limit || bytes >= rest) break;
  }

  std::array<std::uint64_t, 2> before{};
  context.communicate([&](auto& comm) { comm.exclusive_scan(own, before, stretto::sum); });
  std::array<std::uint64_t, 1> next_line{};
  context.together([&] {
    reader.reserve(std::min(own[1], reader.limit - std::min(before[1], reader.limit)));
    for_each_piece(context, pieces, 0.5, [&](Piece& piece) {
      piece.first_line += start.line + before[0];
      piece.first_row += before[1];
      if (piece.first_row > reader.limit) return;
      if (const auto line = parse_piece(file, start, piece, before[1], reader)) next_line[0] = line;
    });
  });
  context.communicate([&](auto& comm) { comm.all_reduce(next_line, stretto::max); });
  return {std::min(all_rows[0], reader.limit), next_line[0]};
}

}  // namespace morton
