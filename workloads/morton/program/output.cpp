#include "workloads/morton/program/output.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "workloads/morton/program/npy.hpp"
#include "workloads/morton/program/shared_file.hpp"

namespace morton {
namespace {

namespace fs = std::filesystem;

constexpr int format_version = 1;

template <class... T>
void append_raw(std::string& bytes, const T&... values) {
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
}

template <class T>
void append_big_endian(std::string& bytes, T value) {
  append_raw(bytes, value);
  std::reverse(bytes.end() - sizeof value, bytes.end());
}

/// The fields that both JSON files start with.
std::string json_opening(const Tree& tree) {
  std::string text = fmt::format(
      "{{\n\"format\": \"stretto-morton\",\n\"version\": {},\n\"bits\": {},\n\"level\": {},\n",
      format_version, tree.settings.bits, tree.settings.level);
  if (const auto& box = tree.settings.box) {
    text += fmt::format("\"box\": [[{}], [{}]],\n", fmt::join(box->low, ", "),
                        fmt::join(box->high, ", "));
  }
  return text + fmt::format("\"point_count\": {},\n\"leaf_count\": {},\n", tree.positions.total,
                            tree.leaves.total);
}

/// Streamed, since no rank could hold the document.
void write_json(SharedFile& file, const Tree& tree) {
  const Index first = tree.leaves.first;
  const auto list = [&](const char* name, std::size_t count, const auto& format, const auto& value,
                        const char* after) {
    file.write(fmt::format("\"{}\": [", name));
    file.write_each(count, [&](std::size_t i, std::string& text) {
      if (first + i != 0) text += ", ";
      fmt::format_to(std::back_inserter(text), format, value(i));
    });
    file.write(fmt::format("]{}\n", after));
  };
  const auto of_nodes = [&](const char* name, Index (*field)(const Node&, Index own),
                            const char* after) {
    const auto value = [&](std::size_t i) { return field(tree.nodes.host()[i], first + i); };
    list(name, tree.nodes.size(), FMT_COMPILE("{}"), value, after);
  };
  const auto start = [&](std::size_t i) { return tree.index_map.host()[i]; };
  const auto code = [&](std::size_t i) { return tree.leaf_codes.host()[i]; };

  file.write(json_opening(tree));
  list("index_map", tree.index_map.size(), FMT_COMPILE("{}"), start, ",");
  list("leaf_codes", tree.leaf_codes.size(), FMT_COMPILE("\"{:x}\""), code, ",");
  file.write("\"tree\": {\n");
  of_nodes("left", [](const Node& node, Index) { return node.left; }, ",");
  of_nodes("right", [](const Node& node, Index) { return node.right(); }, ",");
  of_nodes(
      "left_is_leaf", [](const Node& node, Index i) -> Index { return node.left_is_leaf(i); }, ",");
  of_nodes(
      "right_is_leaf", [](const Node& node, Index i) -> Index { return node.right_is_leaf(i); },
      ",");
  of_nodes("range_end", [](const Node& node, Index) { return node.range_end; }, "\n}\n}");
}

/// The legacy format, which every ParaView opens, with a voxel for each leaf.
void write_vtk(SharedFile& file, const Tree& tree) {
  constexpr int corners = 8;
  constexpr std::int32_t voxel = 11;
  constexpr Index most_leaves = INT32_MAX / (corners + 1);
  const Index total = tree.leaves.total;
  if (total > most_leaves) {
    throw workloads::SharedError(fmt::format(
        "a VTK file holds {} leaves, and there are {}: raise --level", most_leaves, total));
  }
  const auto leaves = tree.leaf_moments.host();
  const auto section = [&](const std::string& heading, const auto& append) {
    file.write(heading + "\n");
    file.write_each(leaves.size(), append);
    file.write("\n");
  };
  file.write(
      fmt::format("# vtk DataFile Version 3.0\nstretto-morton leaves, version {}\n"
                  "BINARY\nDATASET UNSTRUCTURED_GRID\n",
                  format_version));
  section(fmt::format("POINTS {} double", corners * total), [&](std::size_t i, std::string& bytes) {
    for (int corner = 0; corner < corners; ++corner) {
      for (int axis = 0; axis < 3; ++axis) {
        const Box& box = leaves[i].box;
        append_big_endian(bytes, (corner >> axis & 1) != 0 ? box.high[axis] : box.low[axis]);
      }
    }
  });
  section(fmt::format("CELLS {} {}", total, (corners + 1) * total),
          [&](std::size_t i, std::string& bytes) {
            append_big_endian(bytes, std::int32_t{corners});
            const auto first = static_cast<std::int32_t>(corners * (tree.leaves.first + i));
            for (int corner = 0; corner < corners; ++corner)
              append_big_endian(bytes, first + corner);
          });
  section(fmt::format("CELL_TYPES {}", total),
          [&](std::size_t /*i*/, std::string& bytes) { append_big_endian(bytes, voxel); });
  section(fmt::format("CELL_DATA {0}\nFIELD moments 3\ncount 1 {0} double", total),
          [&](std::size_t i, std::string& bytes) {
            append_big_endian(bytes, static_cast<double>(leaves[i].count));
          });
  section(fmt::format("mass 1 {} double", total),
          [&](std::size_t i, std::string& bytes) { append_big_endian(bytes, leaves[i].mass); });
  section(fmt::format("centre 3 {} double", total), [&](std::size_t i, std::string& bytes) {
    for (int axis = 0; axis < 3; ++axis) append_big_endian(bytes, leaves[i].centre(axis));
  });
}

class NpyFolder {
 public:
  NpyFolder(SharedFiles& files, fs::path folder) : files_(files), folder_(std::move(folder)) {
    files.make_folder(folder_);
  }

  void add_indices(const char* name, const Array<Index>& values, Index total) {
    open(name, "'<u8'", total).write_each(values.size(), [&](std::size_t i, std::string& bytes) {
      append_raw(bytes, values.host()[i]);
    });
  }

  void add_codes(const char* name, const Array<Code>& codes, Index total, int bits) {
    if (bits == 64) return add_indices(name, codes, total);
    open(name, "'<u4'", total).write_each(codes.size(), [&](std::size_t i, std::string& bytes) {
      append_raw(bytes, static_cast<std::uint32_t>(codes.host()[i]));
    });
  }

  void add_nodes(const Tree& tree) {
    const char* type =
        "[('left', '<u8'), ('right', '<u8'), ('left_is_leaf', '|b1'), ('right_is_leaf', '|b1'), "
        "('range_end', '<u8')]";
    open("tree", type, tree.leaves.total - 1)
        .write_each(tree.nodes.size(), [&](std::size_t i, std::string& bytes) {
          const Node& node = tree.nodes.host()[i];
          const Index own = tree.leaves.first + i;
          append_raw(bytes, node.left, node.right(), node.left_is_leaf(own),
                     node.right_is_leaf(own), node.range_end);
        });
  }

  void add_points(const Tree& tree) {
    open("points", "'<f8'", tree.positions.total, " 4")
        .write_each(tree.points.size(), [&](std::size_t i, std::string& bytes) {
          append_raw(bytes, tree.points.host()[i]);
        });
  }

  void add_moments(const char* name, const Array<Moments>& moments, Index total) {
    const char* type =
        "[('count', '<u8'), ('mass', '<f8'), ('centre', '<f8', (3,)), ('low', '<f8', (3,)), "
        "('high', '<f8', (3,))]";
    open(name, type, total).write_each(moments.size(), [&](std::size_t i, std::string& bytes) {
      const Moments& sum = moments.host()[i];
      append_raw(bytes, sum.count, sum.mass, sum.centre(0), sum.centre(1), sum.centre(2), sum.box);
    });
  }

  void add_summary(const std::string& opening) {
    files_.open(folder_ / "summary.json")
        .write(fmt::format("{}\"files\": [\"{}\"]\n}}\n", opening, fmt::join(names_, "\", \"")));
  }

 private:
  SharedFile& open(const char* name, const char* type, Index rows, const char* width = "") {
    names_.push_back(fmt::format("{}.npy", name));
    SharedFile& file = files_.open(folder_ / names_.back());
    file.write(npy_header(type, fmt::format("({},{})", rows, width)));
    return file;
  }

  SharedFiles& files_;
  fs::path folder_;
  std::vector<std::string> names_;
};

void write_npy(NpyFolder folder, const Tree& tree,
               const std::optional<NeighbourCounts>& neighbours) {
  const Index points = tree.positions.total;
  const Index leaves = tree.leaves.total;
  folder.add_codes("codes", tree.codes, points, tree.settings.bits);
  folder.add_indices("order", tree.order, points);
  folder.add_indices("index_map", tree.index_map, leaves + 2);
  folder.add_codes("leaf_codes", tree.leaf_codes, leaves, tree.settings.bits);
  folder.add_nodes(tree);
  if (tree.settings.box) {
    folder.add_points(tree);
    folder.add_moments("leaf_moments", tree.leaf_moments, leaves);
    folder.add_moments("node_moments", tree.node_moments, leaves - 1);
  }
  std::string opening = json_opening(tree);
  if (neighbours) {
    folder.add_indices("neighbours", neighbours->counts, points);
    opening += fmt::format("\"radius\": {},\n", neighbours->radius);
  }
  folder.add_summary(opening);
}

}  // namespace

void check_outputs(Context& context, const Outputs& outputs, const std::string& input) {
  SharedFiles trial(context, input);
  if (!outputs.npy_folder.empty()) NpyFolder(trial, outputs.npy_folder).add_summary("");
  for (const std::string& path : {outputs.json, outputs.vtk}) {
    if (!path.empty()) trial.check(path);
  }
}

void write_outputs(Context& context, const Outputs& outputs, const std::string& input,
                   const Tree& tree, const std::optional<NeighbourCounts>& neighbours) {
  const Context::Timer timer(context, "write");
  SharedFiles files(context, input);
  if (!outputs.npy_folder.empty()) write_npy({files, outputs.npy_folder}, tree, neighbours);
  if (!outputs.json.empty()) write_json(files.open(outputs.json), tree);
  if (!outputs.vtk.empty()) write_vtk(files.open(outputs.vtk), tree);
  files.commit();
}

}  // namespace morton
