#include "workloads/morton/program/input.hpp"

#include <charconv>

#include "workloads/morton/program/npy.hpp"
#include "workloads/morton/program/rows.hpp"

namespace morton {
namespace {

constexpr std::size_t bytes_per_read = 4 << 20;

Layout find_layout(const InputFile& file, const Reading& reading) {
  const auto given =
      reading.columns.empty() ? std::nullopt : std::optional(given_columns(reading.columns));
  if (is_npy(file)) return npy_layout(file, given);
  if (is_ply(file)) return ply_layout(file, given);
  refuse_other_formats(file);
  const std::vector<HeadLine> head = read_head(file);
  if (is_pcd(head)) return pcd_layout(file, head, given);
  if (is_lammps_dump(head)) return lammps_layout(file, head, given);
  return table_layout(file, head, given, reading.doubtful_rows);
}

Array<Point> read_binary(Context& context, const InputFile& file, const Records& records,
                         Index count) {
  const Index first = share_start(count, context.rank(), context.size());
  auto points = host_array<Point>(share_start(count, context.rank() + 1, context.size()) - first);
  const std::size_t block = bytes_per_read / records.stride + 1;
  for (std::size_t done = 0; done < points.size(); done += block) {
    context.on_progress("read", static_cast<double>(done) / static_cast<double>(points.size()));
    read_records(file, records, first + done,
                 {points.data() + done, std::min(block, points.size() - done)});
  }
  return points;
}

/// A total without a label shows only in its numbers: it is the last point, and the sum of the
/// rest.
void settle_last_row(Context& context, const InputFile& file, const Layout& layout,
                     Array<Point>& points) {
  std::array<double, 3> sums{};
  std::array<Index, 3> terms{};  // that are not zero
  for (const Point& point : points.host()) {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      sums[axis] += point.position[axis];
      terms[axis] += point.position[axis] != 0 ? 1 : 0;
    }
  }
  int last_rank = points.size() == 0 ? -1 : context.rank();
  context.communicate([&](auto& comm) {
    comm.all_reduce(sums, stretto::sum);
    comm.all_reduce(terms, stretto::sum);
    last_rank = comm.all_reduce(last_rank, stretto::max);
  });
  context.together([&] {
    if (context.rank() != last_rank) return;
    Point& last = points.data()[points.size() - 1];
    // A corner of a parallelogram is the sum of two others, so two terms count only beside labels.
    const Index fewest = layout.columns.places[0] == 0 ? 3 : 2;
    bool is_sum = true;
    bool has_enough_terms = false;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const double value = last.position[axis];
      // The rows may have been rounded after they were added.
      is_sum = is_sum && std::abs(sums[axis] - 2 * value) <= std::abs(value) / 1000;
      has_enough_terms = has_enough_terms || (value != 0 && terms[axis] > fewest);
    }
    if (!is_sum || !has_enough_terms) return;
    if (layout.doubtful_rows == DoubtfulRows::refuse)
      file.fail(
          fmt::format("the last row may be a point, or the total of the rest: {}", how_to_settle));
    last.mass = NAN;
  });
}

/// Removes the points without a mass, which stand for skipped rows. Returns how many all ranks had.
Index remove_skipped(Context& context, Array<Point>& points) {
  const auto is_skipped = [](const Point& point) { return std::isnan(point.mass); };
  std::array<Index, 1> skipped{
      static_cast<Index>(std::ranges::count_if(points.host(), is_skipped))};
  context.together([&] {
    if (skipped[0] == 0) return;
    auto rest = host_array<Point>(points.size() - skipped[0]);
    std::ranges::remove_copy_if(points.host(), rest.data(), is_skipped);
    points = std::move(rest);
  });
  context.communicate([&](auto& comm) { comm.all_reduce(skipped, stretto::sum); });
  return skipped[0];
}

void report(PointsRead& read, std::string_view topic, std::string_view text) {
  read.summary += fmt::format("{:<12}{}\n", topic, text);
}

void read_text(Context& context, const InputFile& file, const Layout& layout, PointsRead& read) {
  RowReader reader{
      .reserve = [&](std::size_t rows) { read.points = host_array<Point>(rows); },
      .parse =
          [&](std::string_view row, std::size_t number, Fields& fields) {
            read.points.data()[number] = parse_point(row, layout, fields).value_or(Point{{}, NAN});
          },
      .is_row = [&](std::string_view line) { return is_row(line) || is_marked_row(line, layout); },
      .check_next =
          [&](std::string_view row) {
            if (layout.may_follow(row)) return;
            refuse("it announces {} points, but goes on with {}", *layout.count,
                   excerpt(trimmed(row)));
          }};
  if (layout.count) reader.limit = *layout.count;
  const RowsRead rows = read_rows(context, file, layout.start, reader);
  if (layout.doubtful_rows != DoubtfulRows::keep)
    settle_last_row(context, file, layout, read.points);
  const Index skipped = remove_skipped(context, read.points);
  context.together([&] {
    if (skipped != 0 && skipped == rows.count)
      file.fail("there are no points: every row is skipped");
    if (rows.count == layout.count.value_or(rows.count)) return;
    file.fail_at(layout.count_line,
                 fmt::format("it announces {} points, but has {}, so it is truncated",
                             *layout.count, rows.count));
  });
  if (skipped != 0) report(read, "skipped", fmt::format("{} of {} rows", skipped, rows.count));
  if (rows.next_line != 0 && layout.has_frames) {
    report(read, "frame", fmt::format("1 of several; the next starts at line {}", rows.next_line));
  }
}

/// Without the quotes and separators that a spreadsheet adds, or a prefix.
std::string_view code_text(std::string_view row) {
  constexpr std::string_view padding = " \t\r\",;";
  row = row.substr(0, row.find(" #"));
  row = row.substr(0, row.find_last_not_of(padding) + 1);
  row.remove_prefix(std::min(row.find_first_not_of(padding), row.size()));
  return row.starts_with("0x") || row.starts_with("0X") ? row.substr(2) : row;
}

Code parse_code(std::string_view row, int bits) {
  const std::string_view text = code_text(row);
  Code code = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), code, 16);
  if (end != text.end() || error == std::errc::invalid_argument) {
    refuse("{} is not a hexadecimal code", excerpt(trimmed(row)));
  }
  if (error != std::errc() || code > largest_code(bits)) {
    refuse("{} is above {:x}, the largest {}-bit code", excerpt(text), largest_code(bits), bits);
  }
  return code;
}

/// A title has a word of letters that are not all hexadecimal. A damaged code has digits in it.
bool is_title(std::string_view line) {
  return std::ranges::any_of(fields_of(line), [](std::string_view word) {
    word = code_text(word);
    return word.find_first_of("0123456789") == word.npos &&
           word.find_first_not_of("abcdefABCDEF") != word.npos;
  });
}

Place first_code(const InputFile& file) {
  for (const HeadLine& line : read_head(file)) {
    if (is_row(line.text) && !is_title(line.text)) return line.place;
  }
  fail_without_rows(file, "codes");
}

/// Ranks on different hosts may find different files under one name.
InputFile open_together(Context& context, const std::string& path) {
  std::optional<InputFile> file;
  context.together([&] { file.emplace(path); });
  const auto sizes = context.all_gather(file->size());
  context.together([&] {
    if (file->size() != sizes[0]) file->fail("its size differs between the ranks");
  });
  return std::move(*file);
}

}  // namespace

PointsRead read_points(Context& context, const std::string& path, const Reading& reading) {
  const Context::Timer timer(context, "read");
  const InputFile file = open_together(context, path);
  Layout layout;
  PointsRead read;
  context.together([&] {
    layout = find_layout(file, reading);
    if (layout.count == 0) file.fail_at(layout.count_line, "it announces no points");
    if (layout.records) read.points = read_binary(context, file, *layout.records, *layout.count);
  });
  const std::string start =
      layout.records ? "" : fmt::format("from line {}, with ", layout.start.line);
  report(read, layout.format, start + describe_places(layout.columns));
  if (!layout.columns.names.empty()) report(read, "header", describe_names(layout.columns));
  if (layout.timestep) report(read, "timestep", std::to_string(*layout.timestep));
  if (!layout.records) read_text(context, file, layout, read);
  return read;
}

Array<Code> read_codes(Context& context, const std::string& path, int bits) {
  const Context::Timer timer(context, "read");
  const InputFile file = open_together(context, path);
  Place start{};
  context.together([&] {
    refuse_other_formats(file);
    start = first_code(file);
  });
  Array<Code> codes;
  read_rows(context, file, start,
            {.reserve = [&](std::size_t rows) { codes = host_array<Code>(rows); },
             .parse = [&](std::string_view row, std::size_t number,
                          Fields& /*fields*/) { codes.data()[number] = parse_code(row, bits); }});
  return codes;
}

}  // namespace morton
