// Formats that are not read. Some have rows of three numbers, which must not pass for points.
#include <cctype>

#include "workloads/morton/program/layout.hpp"

namespace morton {
namespace {

using namespace std::string_view_literals;

enum class Where : std::uint8_t { file_start, first_row, any_row, row_end, name_end };

struct Signature {
  std::string_view format;
  Where where;
  /// Any one of these, between |. In a row they are whole words.
  std::string_view marks;
};

using enum Where;
constexpr auto signatures = std::to_array<Signature>({
    {"a gzip archive", file_start, "\x1f\x8b"},
    {"a bzip2 archive", file_start, "BZh91AY"},
    {"an xz archive", file_start, "\xfd\x37zXZ"},
    {"a Zstandard archive", file_start, "\x28\xb5\x2f\xfd"},
    {"a ZIP archive, such as .xlsx, .ods or .npz", file_start, "PK\x03\x04"},
    {"an Excel workbook", file_start, "\xd0\xcf\x11\xe0"},
    {"a LAS or LAZ point cloud", file_start, "LASF"},
    {"an E57 point cloud", file_start, "ASTM-E57"},
    {"a Draco file", file_start, "DRACO\x01|DRACO\x02"},
    {"a glTF scene", file_start, "glTF\x02"},
    {"an HDF5 file", file_start, "\x89HDF"},
    {"a NetCDF file", file_start, "CDF\x01|CDF\x02|CDF\x05"},
    {"a FITS file", file_start, "SIMPLE  ="},
    {"a Parquet file", file_start, "PAR1\x15"},
    {"an Arrow file", file_start, "ARROW1"},
    {"a MATLAB file", file_start, "MATLAB 5.0 MAT-file|MATLAB 7.3 MAT-file"},
    {"a GADGET snapshot", file_start, "\0\1\0\0|\x08\0\0\0HEAD"sv},
    {"a DCD trajectory", file_start, "T\0\0\0CORD"sv},
    {"a GROMACS XTC or TRR trajectory", file_start, "\0\0\x07\xcb|\0\0\x07\xc9"sv},
    {"a legacy VTK file", file_start, "# vtk DataFile"},
    {"a VRML scene", file_start, "#VRML"},
    {"a Matrix Market file", file_start, "%%MatrixMarket"},
    {"a VTK XML file", any_row, "<VTKFile"},
    {"an XML file", file_start, "<?xml"},
    {"a JSON file", file_start, "{\"|{\n|{\r|[{|[[|[\n|[\r"},
    {"an OFF mesh", first_row, "OFF|COFF|NOFF|CNOFF|STOFF"},
    {"a Gmsh mesh", first_row, "$MeshFormat"},
    {"a Medit mesh", first_row, "MeshVersionFormatted"},
    {"an STL mesh", any_row, "facet normal"},
    {"an Abaqus input file", any_row, "*NODE|*Node"},
    {"a DXF drawing", any_row, "$ACADVER|ENDSEC"},
    {"a binary PCD file", any_row, "DATA binary|DATA binary_compressed"},
    {"a PDB structure", any_row, "CRYST1|HETATM|ATOM      1"},
    {"a CIF structure", any_row, "loop_"},
    {"a MOL2 molecule", any_row, "@<TRIPOS>ATOM"},
    {"a MOL or SDF molecule", row_end, "V2000|V3000"},
    {"a LAMMPS data file", row_end, "xlo xhi"},
    {"an OFF mesh", name_end, ".off"},
    {"an STL mesh", name_end, ".stl"},
    {"a TetGen mesh", name_end, ".node|.ele"},
    {"a PTX scan", name_end, ".ptx"},
    {"a GROMACS structure", name_end, ".gro"},
    {"a Gaussian cube file", name_end, ".cube"},
    {"a VASP structure", name_end, "poscar|contcar|xdatcar|.vasp"},
    {"a TIPSY snapshot", name_end, ".tipsy"},
});

bool starts_with_words(std::string_view row, std::string_view words) {
  return row.starts_with(words) && trimmed(row.substr(words.size(), 1)).empty();
}

/// Without comments. Unlike the head's lines, these may come from binary data.
Fields rows_in(std::string_view bytes) {
  Fields rows;
  for (std::size_t at = 0, end = 0; at < bytes.size(); at = end + 1) {
    end = std::min(bytes.find_first_of("\r\n", at), bytes.size());
    if (const auto row = trimmed(bytes.substr(at, end - at)); is_row(row)) rows.push_back(row);
  }
  return rows;
}

struct Evidence {
  std::string name;
  std::string_view bytes;
  Fields rows = rows_in(bytes);

  [[nodiscard]] bool has(Where where, std::string_view marks) const {
    const std::size_t bar = marks.find('|');
    if (bar != marks.npos)
      return has(where, marks.substr(0, bar)) || has(where, marks.substr(bar + 1));
    if (where == file_start) return bytes.starts_with(marks);
    if (where == name_end) return name.ends_with(marks);
    if (where == first_row) return !rows.empty() && starts_with_words(rows[0], marks);
    return std::ranges::any_of(rows, [&](std::string_view row) {
      return where == row_end ? row.ends_with(marks) : starts_with_words(row, marks);
    });
  }
};

}  // namespace

void refuse_other_formats(const InputFile& file) {
  const auto fail = [&](std::string_view format) {
    file.fail(
        fmt::format("this is {}, which is not read: give the points as a table, XYZ, PLY, "
                    "text PCD, a LAMMPS dump or .npy",
                    format));
  };
  const std::string head = file.read(0, head_bytes);
  Evidence start{file.path(),
                 std::string_view(head).substr(head.starts_with(byte_order_mark) ? 3 : 0)};
  for (char& c : start.name) c = static_cast<char>(std::tolower(c & 0xff));
  for (const auto& [format, where, marks] : signatures) {
    if (start.has(where, marks)) fail(format);
  }
  // Vertices alone are a table with labels. Faces come after them, so perhaps only at the end.
  if (!start.has(first_row, "v|vn|vt|o|g|mtllib|usemtl") || !start.has(any_row, "v")) return;
  const std::string tail = file.read(file.size() - std::min(file.size(), head_bytes), head_bytes);
  constexpr std::string_view other_statements = "f|l|vn|vt|vp";
  if (start.has(any_row, other_statements) || Evidence{"", tail}.has(any_row, other_statements)) {
    fail("a Wavefront OBJ mesh");
  }
}

}  // namespace morton
