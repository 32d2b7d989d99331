// As far as XRT's no-op mode goes. It loads designs, runs kernels and keeps buffers, but has no
// registers, so no engine can be initialised.
#include <dlfcn.h>
#include <fmt/format.h>
#include <xclbin.h>
#include <xrt.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "tests/transports/cclo/support.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;

struct Kernel {
  std::string name;
  std::string instance;
  /// The bytes of each, or 0 for a buffer.
  std::vector<int> arguments = {};
};

const Kernel offload{"ccl_offload", "ccl_offload_0"};
const Kernel controller{"hostctrl", "hostctrl_0_0", {4, 4, 4, 4, 4, 4, 4, 4, 4, 8, 8, 8}};

template <class T>
void append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// A design with no bitstream, two HBM banks, and every buffer in the second.
std::string make_xclbin(const std::vector<Kernel>& kernels) {
  std::string xml = "<project><platform><device><core>";
  std::string layout;
  std::string links;
  append(layout, std::uint64_t{kernels.size()});
  for (int index = 0; const Kernel& kernel : kernels) {
    xml += fmt::format(
        R"(<kernel name="{}" hwControlProtocol="ap_ctrl_hs">)"
        R"(<port name="S_AXI_CONTROL" mode="slave" range="0x2000" portType="addressable"/>)"
        R"(<port name="M" mode="master" range="0xFFFFFFFF" portType="addressable"/>)",
        kernel.name);
    for (int id = 0; const int bytes : kernel.arguments) {
      xml += fmt::format(
          R"(<arg name="a{0}" addressQualifier="{1}" id="{0}" port="{2}" size="{3:#x}" )"
          R"(offset="{4:#x}" hostOffset="0x0" hostSize="{3:#x}" type="{5}"/>)",
          id, bytes == 0 ? 1 : 0, bytes == 0 ? "M" : "S_AXI_CONTROL", bytes == 0 ? 8 : bytes,
          16 + 16 * id, bytes == 0 ? "void*" : "unsigned int");
      if (bytes == 0) append(links, connection{id, index, 1});
      ++id;
    }
    ip_data ip{};
    ip.m_type = IP_KERNEL;
    ip.m_base_address = 0x10000UL * ++index;
    (kernel.name + ":" + kernel.instance)
        .copy(reinterpret_cast<char*>(ip.m_name), sizeof ip.m_name - 1);
    append(layout, ip);
    xml += fmt::format(
        R"(<instance name="{}"><addrRemap base="{:#x}" port="S_AXI_CONTROL"/></instance></kernel>)",
        kernel.instance, ip.m_base_address);
  }
  xml += "</core></device></platform></project>";
  std::string connectivity;
  append(connectivity, static_cast<std::int32_t>(links.size() / sizeof(connection)));
  std::string topology;
  append(topology, std::uint64_t{2});
  for (const char* tag : {"HBM[0]", "HBM[1]"}) {
    mem_data bank{};
    bank.m_type = MEM_HBM;
    bank.m_used = 1;
    bank.m_size = 256UL * 1024;
    std::strcpy(reinterpret_cast<char*>(bank.m_tag), tag);
    append(topology, bank);
  }

  const std::vector<std::pair<axlf_section_kind, std::string>> sections{
      {EMBEDDED_METADATA, xml},
      {IP_LAYOUT, layout},
      {MEM_TOPOLOGY, topology},
      {CONNECTIVITY, connectivity + links}};
  std::string headers;
  std::string contents;
  const std::size_t start =
      offsetof(axlf, m_sections) + sections.size() * sizeof(axlf_section_header);
  for (const auto& [kind, bytes] : sections) {
    append(headers, axlf_section_header{kind, {}, start + contents.size(), bytes.size()});
    contents += bytes + std::string(8 - bytes.size() % 8, '\0');
  }
  axlf top{};
  std::strcpy(top.m_magic, "xclbin2");
  top.m_header.m_length = start + contents.size();
  top.m_header.m_numSections = sections.size();
  const std::size_t identity = std::hash<std::string>{}(contents);
  std::memcpy(top.m_header.uuid, &identity, sizeof identity);
  return std::string(reinterpret_cast<const char*>(&top), offsetof(axlf, m_sections)) + headers +
         contents;
}

class Xrt : public testing::Test {
 protected:
  // XRT looks for its drivers under $XILINX_XRT/lib, which is not where Debian puts them.
  static void SetUpTestSuite() {
    Dl_info library{};
    ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, "xrtDeviceOpen"), &library), 0);
    fs::create_directories(folder());
    fs::create_directory_symlink(fs::canonical(library.dli_fname).parent_path(), folder() / "lib");
  }
  static void TearDownTestSuite() { fs::remove_all(folder()); }

  static fs::path folder() {
    return fs::path(testing::TempDir()) / fmt::format("xrt-{}", getpid());
  }

  static void save(const std::string& bytes) { std::ofstream(folder() / "design.xclbin") << bytes; }

  static testing::AssertionResult is_refused(const std::vector<std::string>& words) {
    return fails_with(ErrorCode::unavailable, words, [] { on_cclo(1, [](Communicator&) {}); });
  }

 private:
  Variable prefix_{"XILINX_XRT", folder()};
  Variable mode_{"XCL_EMULATION_MODE", "noop"};
  Variable device_{"STRETTO_CCLO_DEVICE", "xrt:0"};
  Variable xclbin_{"STRETTO_CCLO_XCLBIN", folder() / "design.xclbin"};
};

TEST_F(Xrt, AMissingOrWrongXclbinIsNamed) {
  EXPECT_TRUE(is_refused({"design.xclbin cannot be read as an xclbin"}));
  for (const std::string& bytes :
       {std::string(), std::string(5000, 'x'), make_xclbin({offload, controller}).substr(0, 900)}) {
    save(bytes);
    EXPECT_TRUE(is_refused({"design.xclbin cannot be read as an xclbin"}));
  }
  save(make_xclbin({controller}));
  EXPECT_TRUE(is_refused({"is not an ACCL design: it has no kernel ccl_offload"}));
  const Variable none("STRETTO_CCLO_XCLBIN", "");
  EXPECT_TRUE(is_refused({"STRETTO_CCLO_XCLBIN must name"}));
}

TEST_F(Xrt, ADesignOpensAndRunsCallsButHasNoRegisters) {
  save(make_xclbin({offload, controller}));
  on_threads(1, [](Communicator& comm) {
    const std::shared_ptr<Device> card = open_device(roster_of(comm));
    const auto memory = card->allocate(5000, Device::Use::data);
    const Bytes bytes = random_elements(STRETTO_U8, 100, 1);
    Bytes again(bytes.size());
    memory->write(4001, bytes.data(), bytes.size());
    memory->read(4001, again.data(), again.size());
    EXPECT_TRUE(again == bytes);
    for (int call = 0; call < 3; ++call) {
      card->start({});
      await(Timeout(10), "the call did not end", [&] { return card->has_finished(); });
    }
    const Variable address("STRETTO_CCLO_ADDRESS", "10.0.0");
    EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"not an IPv4 address"},
                           [&] { card->connect(roster_of(comm)); }));
  });
  EXPECT_TRUE(is_refused({"registers cannot be read"}));
}

TEST_F(Xrt, EachNetworkStackIsFoundAndStartedAsFarAsItsFirstRegister) {
  const auto connecting_fails_with = [](const std::vector<Kernel>& kernels, const char* words) {
    save(make_xclbin(kernels));
    const auto same_answer = [](void* /*context*/, const void* mine, void* all, std::size_t bytes) {
      for (std::size_t rank = 0; rank < 2; ++rank)
        std::memcpy(static_cast<char*>(all) + rank * bytes, mine, bytes);
      return STRETTO_DONE;
    };
    const stretto_roster pair{0, 2, nullptr, same_answer, nullptr, 0, 10};
    return fails_with(ErrorCode::unavailable, {words}, [&] { open_device(pair)->connect(pair); });
  };
  EXPECT_TRUE(connecting_fails_with({offload, controller}, "neither a UDP nor a TCP stack"));
  EXPECT_TRUE(connecting_fails_with({offload, controller, {"networklayer", "poe_0"}}, "no CMAC"));
  EXPECT_TRUE(
      connecting_fails_with({offload, controller, {"networklayer", "poe_0"}, {"cmac_1", "cmac"}},
                            "network did not come up"));
  EXPECT_TRUE(connecting_fails_with({offload,
                                     controller,
                                     {"network_krnl", "poe_0", {4, 4, 4, 0, 0}},
                                     {"tcp_session_handler", "session_handler_0", {4, 4, 4, 4, 4}}},
                                    "network did not come up"));
}

}  // namespace
}  // namespace test
