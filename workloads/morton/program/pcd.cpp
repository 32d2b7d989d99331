// The Point Cloud Library's PCD, as text.
#include <map>

#include "workloads/morton/program/layout.hpp"

namespace morton {
namespace {

using Entries = std::map<std::string_view, Fields>;

/// A field with a COUNT above 1 fills several columns.
Fields pcd_names(Entries& entries) {
  const Fields& fields = entries[entries.contains("COLUMNS") ? "COLUMNS" : "FIELDS"];
  const Fields& counts = entries["COUNT"];
  if (!counts.empty() && counts.size() != fields.size())
    refuse("its PCD header has no COUNT for each of its FIELDS");
  Fields names;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const std::uint64_t count = counts.empty() ? 1 : required_count(counts[i]);
    if (count > longest_line - names.size()) refuse("its rows would be longer than 64 KiB");
    // _ is padding, which only binary files hold.
    if (fields[i] != "_") names.insert(names.end(), count, count == 1 ? fields[i] : "_");
  }
  return names;
}

Index pcd_count(Entries& entries) {
  const auto count = [&](const char* key) {
    if (entries[key].size() != 1) refuse("its PCD header needs one number for {}", key);
    return required_count(entries[key][0]);
  };
  return entries.contains("POINTS") ? count("POINTS") : count("WIDTH") * count("HEIGHT");
}

}  // namespace

bool is_pcd(Lines head) {
  const auto has_line = [&](std::string_view key) {
    return std::ranges::any_of(head, [&](const HeadLine& line) {
      return trimmed(line.text).starts_with(key) && fields_of(line.text)[0] == key;
    });
  };
  return (has_line("FIELDS") || has_line("COLUMNS")) && (has_line("DATA") || has_line("WIDTH"));
}

Layout pcd_layout(const InputFile& file, Lines head, const std::optional<Columns>& given) {
  Layout layout{.format = "PCD", .has_gaps = true};
  Entries entries;
  for (const HeadLine& line : head) {
    if (!is_row(line.text)) continue;
    const Fields words = fields_of(line.text);
    entries[words[0]].assign(words.begin() + 1, words.end());
    if (is_one_of(words[0], {"WIDTH", "POINTS"})) layout.count_line = line.place.line;
    if (words[0] != "DATA") continue;
    file.at_line(line.place.line, [&] {
      if (entries["DATA"] != Fields{"ascii"}) refuse("a PCD file must have DATA ascii");
      layout.columns = header_columns(pcd_names(entries), given);
      layout.count = pcd_count(entries);
    });
    layout.start = line.next;
    return layout;
  }
  file.fail("its PCD header has no DATA");
}

}  // namespace morton
