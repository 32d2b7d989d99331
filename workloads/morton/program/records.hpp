// Points as binary numbers, at even steps through a file.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "workloads/morton/program/input_file.hpp"
#include "workloads/morton/types.hpp"

namespace morton {

struct NumberType {
  /// NumPy's, such as f8 or u1.
  std::string_view name;
  std::size_t bytes;
  double (*load)(const char* bytes, bool is_big_endian);
};

/// Null for a name that it does not know.
const NumberType* find_number_type(std::string_view name);

/// Where one of a point's values is.
struct Stored {
  NumberType type;
  /// Of the first record in the file, and of the value in a record.
  std::uint64_t first_record;
  std::size_t offset;
};

struct Records {
  std::size_t stride;
  bool is_big_endian;
  /// x, y, z and perhaps the mass.
  std::vector<Stored> values = {};
};

/// Fills `points` from record `first` on.
void read_records(const InputFile& file, const Records& records, Index first,
                  std::span<Point> points);

}  // namespace morton
