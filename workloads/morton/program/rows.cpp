// A first pass counts each piece's lines and rows. So the second parses straight into place, and
// knows the number of a bad line.
#include "workloads/morton/program/rows.hpp"

#include <oneapi/tbb/parallel_for.h>

#include <exception>

namespace morton {
namespace {

constexpr std::size_t head_bytes = 256 << 10;
constexpr std::size_t longest_line = 64 << 10;
constexpr std::size_t piece_bytes = 1 << 20;
constexpr std::size_t pieces_between_reports = 64;

/// The lines that start in a range of bytes.
struct Piece {
  std::uint64_t begin;
  std::uint64_t end;
  std::uint64_t lines = 0;
  std::size_t rows = 0;
  std::uint64_t first_line = 0;
  std::size_t first_row = 0;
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

void parse_piece(const InputFile& file, const Place& start, const Piece& piece,
                 const RowParser& parse) {
  std::uint64_t line = piece.first_line;
  std::size_t rows = 0;
  Fields fields;
  for_each_line(file, start, piece, [&](std::string_view text) {
    if (text.size() > longest_line) file.fail_at(line, "the line is longer than 64 KiB");
    try {
      if (is_row(text) && ++rows <= piece.rows) parse(text, piece.first_row + rows - 1, fields);
    } catch (const std::invalid_argument& problem) {
      file.fail_at(line, problem.what());
    }
    ++line;
  });
  if (rows != piece.rows) file.fail("it changed while it was being read");
}

}  // namespace

std::vector<HeadLine> read_head(const InputFile& file) {
  const std::string bytes = file.read(0, head_bytes);
  if (bytes.empty()) file.fail("the file is empty");
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    file.fail("the text is UTF-16: save it as UTF-8");
  }
  const char newline = bytes.find('\n') == std::string::npos ? '\r' : '\n';
  const std::size_t first_zero = bytes.find('\0');
  std::vector<HeadLine> lines;
  for (std::size_t at = bytes.starts_with("\xef\xbb\xbf") ? 3 : 0; at < bytes.size();) {
    const std::size_t end = std::min(bytes.find(newline, at), bytes.size());
    const Place place{at, lines.size() + 1, newline};
    if (first_zero < end) file.fail_at(place.line, "this is binary data, not text");
    if (end - at > longest_line) file.fail_at(place.line, "the line is longer than 64 KiB");
    if (end == bytes.size() && end < file.size()) break;
    lines.push_back({bytes.substr(at, end - at), place});
    at = end + 1;
  }
  return lines;
}

void fail_without_rows(const InputFile& file, std::string_view what) {
  file.fail(fmt::format("there are no {}{}", what,
                        file.size() > head_bytes ? " in its first 256 KiB" : ""));
}

Index read_rows(Context& context, const InputFile& file, const Place& start,
                const std::function<void(std::size_t)>& reserve, const RowParser& parse) {
  const auto share = [&](int rank) {
    return start.offset + share_start(file.size() - start.offset, rank, context.size());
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
        piece.rows += is_row(text) ? 1 : 0;
      });
    });
  });

  std::array<std::uint64_t, 1> lines{};
  std::array<std::size_t, 1> rows{};
  for (Piece& piece : pieces) {
    piece.first_line = std::exchange(lines[0], lines[0] + piece.lines);
    piece.first_row = std::exchange(rows[0], rows[0] + piece.rows);
  }
  std::array<std::uint64_t, 1> lines_before{};
  std::array<std::size_t, 1> all_rows{};
  context.communicate([&](auto& comm) {
    comm.exclusive_scan(lines, lines_before, stretto::sum);
    comm.all_reduce(rows, all_rows, stretto::sum);
  });
  context.together([&] {
    reserve(rows[0]);
    for_each_piece(context, pieces, 0.5, [&](Piece& piece) {
      piece.first_line += start.line + lines_before[0];
      parse_piece(file, start, piece, parse);
    });
  });
  return all_rows[0];
}

}  // namespace morton
