#include "collectives/setup/tuning.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <sstream>
#include <tuple>

#include "collectives/setup/settings.hpp"
#include "support/bytes.hpp"
#include "support/codes/kinds.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

constexpr std::string_view tuning_format = "stretto-tuning";
constexpr int tuning_version = 1;
constexpr std::size_t longest_tuning_bytes = mib;

std::string read_text(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(longest_tuning_bytes + 1, '\0');
  if (file) text.resize(file.read(text.data(), std::ssize(text)).gcount());
  if (!file.is_open() || file.bad()) {
    reject("the tuning file {} cannot be read: {}", path, std::generic_category().message(errno));
  }
  if (text.size() > longest_tuning_bytes) reject("the tuning file {} is longer than 1 MiB", path);
  if (text.find('\0') != std::string::npos) reject("the tuning file {} is not UTF-8 text", path);
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

std::vector<std::string> words_in(std::string line) {
  line.resize(std::min(line.size(), line.find('#')));
  std::ranges::replace_if(line, [](char c) { return c == ',' || c == ';' || c == '"'; }, ' ');
  std::istringstream words(line);
  return {std::istream_iterator<std::string>(words), {}};
}

template <class Number>
Number whole_number(std::string_view field, const std::string& word) {
  Number number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc() || end != word.data() + word.size() || number < 1) {
    reject("{} '{}' is not a whole number from 1", field, word);
  }
  return number;
}

TuningRule rule_from(const std::vector<std::string>& words) {
  if (words.size() != 6) {
    reject("a rule is transport, ranks, hosts, operation, bytes and algorithm, not {} words",
           words.size());
  }
  // Ranks do not know each other's lengths in the _v forms.
  std::vector<std::string_view> tunable;
  std::vector<unsigned> codes;
  for (const Kind& kind : kinds) {
    if (!kind.has(Kind::collective) || kind.has(Kind::variable)) continue;
    tunable.push_back(kind.name);
    codes.push_back(kind.code);
  }
  const std::string operation = one_of("the operation", words[3], tunable);
  const unsigned code = codes.at(std::ranges::find(tunable, operation) - tunable.begin());
  return {words[0],
          whole_number<int>("ranks", words[1]),
          whole_number<int>("hosts", words[2]),
          code,
          whole_number<std::size_t>("bytes", words[4]),
          checked_algorithm("the algorithm", words[5], words[0])};
}

void check_version(const std::vector<std::string>& words) {
  if (words.size() != 2 || words[0] != tuning_format) {
    reject("a tuning file starts with '{} {}'", tuning_format, tuning_version);
  }
  if (whole_number<int>("the version", words[1]) > tuning_version) {
    reject("version {} needs a later Stretto", words[1]);
  }
}

}  // namespace

std::vector<TuningLine> read_tuning_lines(const std::string& path) {
  std::string text = read_text(path);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::istringstream stream(text);
  std::vector<TuningLine> lines;
  bool has_version = false;
  int number = 1;
  try {
    for (std::string line; std::getline(stream, line); ++number) {
      if (line.ends_with('\r')) line.pop_back();
      lines.push_back({line, {}});
      const std::vector<std::string> words = words_in(line);
      if (words.empty()) continue;
      if (std::exchange(has_version, true)) {
        lines.back().rule = rule_from(words);
      } else {
        check_version(words);
      }
    }
    if (!has_version) check_version({});
  } catch (const Error& error) {
    reject("{}, line {}: {}", path, number, error.what());
  }
  return lines;
}

std::vector<TuningRule> read_tuning(const std::string& path) {
  std::vector<TuningRule> rules;
  for (const TuningLine& line : read_tuning_lines(path)) {
    if (line.rule) rules.push_back(*line.rule);
  }
  std::ranges::sort(rules);
  const auto clash = std::ranges::adjacent_find(rules, {}, [](const TuningRule& rule) {
    return std::tie(rule.transport, rule.ranks, rule.hosts, rule.kind, rule.longest_bytes);
  });
  if (clash != rules.end()) {
    reject("{}: two rules are for {} of up to {} bytes", path, kind_of(clash->kind).name,
           clash->longest_bytes);
  }
  return rules;
}

std::string format_tuning(std::vector<TuningRule> rules) {
  std::ranges::sort(rules);
  std::string text = fmt::format("{} {}\n# transport ranks hosts operation up-to-bytes algorithm\n",
                                 tuning_format, tuning_version);
  for (const TuningRule& rule : rules) {
    text += fmt::format("{} {} {} {} {} {}\n", rule.transport, rule.ranks, rule.hosts,
                        kind_of(rule.kind).name, rule.longest_bytes, rule.algorithm);
  }
  return text;
}

const char* Preferences::of(unsigned kind, std::size_t bytes) const {
  for (const TuningRule* rule : rules_) {
    if (rule->kind == kind && bytes <= rule->longest_bytes)
      return rule->algorithm == "auto" ? nullptr : rule->algorithm.c_str();
  }
  return always_;
}

}  // namespace stretto::detail
