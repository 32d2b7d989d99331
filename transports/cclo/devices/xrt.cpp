// A card, through XRT's native API.
#include <cstring>
#include <filesystem>
#include <fstream>

#include "support/raise.hpp"
#include "support/variables.hpp"
#include "transports/cclo/devices/xrt_design.hpp"

namespace stretto::detail::fpga {
namespace {

constexpr std::size_t hbm_banks_an_engine = 6;

/// XRT's messages seldom say what was being done.
template <class Step>
auto attempt(std::string_view what, Step step) try {
  return step();
} catch (const Error&) {
  throw;
} catch (const std::exception& error) {
  raise(ErrorCode::unavailable, "{} (XRT: {})", what, error.what());
}

// XRT trusts the lengths in the file, and crashes on one that was cut short.
xrt::xclbin read_xclbin(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  axlf top{};
  file.read(reinterpret_cast<char*>(&top), sizeof top);
  const char* fault = !file.is_open() ? "it cannot be opened"
                      : !file || std::strncmp(top.m_magic, "xclbin2", sizeof top.m_magic) != 0
                          ? "it lacks the header"
                      : top.m_header.m_length > std::filesystem::file_size(path) ? "it is cut short"
                                                                                 : nullptr;
  if (fault != nullptr)
    raise(ErrorCode::unavailable, "{} cannot be read as an xclbin: {}", path, fault);
  return xrt::xclbin(path);
}

Design load_design(unsigned index, const stretto_roster& roster) {
  Design design;
  design.device =
      attempt(fmt::format("there is no FPGA card {}", index), [&] { return xrt::device(index); });
  const std::string path = cclo_xclbin_setting();
  if (path.empty()) reject("STRETTO_CCLO_XCLBIN must name ACCL's xclbin");
  design.xclbin = attempt(fmt::format("{} cannot be read as an xclbin", path),
                          [&] { return read_xclbin(path); });
  for (const char* kernel : {"ccl_offload", "hostctrl"}) {
    if (design.instances_of(kernel).empty()) {
      raise(ErrorCode::unavailable, "{} is not an ACCL design: it has no kernel {}", path, kernel);
    }
  }
  design.engines = design.instances_of("ccl_offload").size();
  if (design.engines > 1) {
    if (static_cast<std::size_t>(roster.size) > design.engines) {
      raise(ErrorCode::unavailable, "{} has engines for {} ranks only", path, design.engines);
    }
    design.engine = roster.rank;
  }
  attempt(fmt::format("{} does not suit card {}", path, index),
          [&] { return design.device.load_xclbin(design.xclbin); });
  return design;
}

class XrtMemory final : public CardMemory {
 public:
  XrtMemory(std::shared_ptr<Device> device, xrt::bo buffer)
      : device_(std::move(device)), buffer_(std::move(buffer)), address_(buffer_.address()) {}

  [[nodiscard]] std::uint64_t address() const override { return address_; }
  [[nodiscard]] const void* home() const override { return device_.get(); }

  void write(std::size_t offset, const void* source, std::size_t bytes) override {
    attempt("the card's memory cannot be written", [&] {
      buffer_.write(source, bytes, offset);
      buffer_.sync(XCL_BO_SYNC_BO_TO_DEVICE, bytes, offset);
    });
  }

  void read(std::size_t offset, void* target, std::size_t bytes) override {
    attempt("the card's memory cannot be read", [&] {
      buffer_.sync(XCL_BO_SYNC_BO_FROM_DEVICE, bytes, offset);
      buffer_.read(target, bytes, offset);
    });
  }

 private:
  std::shared_ptr<Device> device_;
  xrt::bo buffer_;
  std::uint64_t address_;
};

class XrtCard final : public Device {
 public:
  explicit XrtCard(Design design)
      : design_(std::move(design)),
        engine_(design_.device, design_.xclbin.get_uuid(), design_.find("ccl_offload").value()),
        controller_(design_.device, design_.xclbin.get_uuid(), design_.find("hostctrl").value(),
                    xrt::kernel::cu_access_mode::exclusive),
        run_(controller_),
        network_(design_) {
    choose_banks();
  }

  std::vector<Connection> connect(const stretto_roster& roster) override {
    return attempt("the card's network did not come up", [&] { return network_.connect(roster); });
  }

  std::uint32_t read_register(std::uint32_t offset) override {
    return attempt("the engine's registers cannot be read",
                   [&] { return engine_.read_register(offset); });
  }

  void write_register(std::uint32_t offset, std::uint32_t value) override {
    attempt("the engine's registers cannot be written",
            [&] { engine_.write_register(offset, value); });
  }

  std::shared_ptr<CardMemory> allocate(std::size_t bytes, Use use) override {
    const int bank = use == Use::data ? data_bank_ : receive_bank_;
    return attempt(fmt::format("bank {} of the card has no room for {} bytes", bank, bytes), [&] {
      return std::make_shared<XrtMemory>(
          shared_from_this(), xrt::bo(design_.device, std::max<std::size_t>(bytes, 1), bank));
    });
  }

  // All twelve every time, since a run remembers its last arguments.
  void start(const EngineCall& call) override {
    attempt("an engine call cannot be started", [&] {
      run_(static_cast<std::uint32_t>(call.opcode), call.count, call.communicator, call.peer,
           call.function, call.tag, call.arithmetic, call.compression, call.streams, call.a, call.b,
           call.c);
    });
  }

  bool has_finished() override {
    const ert_cmd_state state = attempt("an engine call was lost", [&] { return run_.state(); });
    if (state == ERT_CMD_STATE_NEW || state == ERT_CMD_STATE_QUEUED ||
        state == ERT_CMD_STATE_SUBMITTED || state == ERT_CMD_STATE_RUNNING) {
      return false;
    }
    // Only a wait lets the run be started again.
    if (attempt("an engine call was lost", [&] { return run_.wait(); }) !=
        ERT_CMD_STATE_COMPLETED) {
      raise(ErrorCode::system, "XRT ended an engine call in state {}", static_cast<int>(state));
    }
    return true;
  }

 private:
  /// An engine reaches six HBM banks, or one DDR bank, which is its own unless there is no other.
  void choose_banks() {
    using Type = xrt::xclbin::mem::memory_type;
    std::vector<int> banks;
    bool is_hbm = false;
    for (const xrt::xclbin::mem& memory : design_.xclbin.get_mems()) {
      const Type type = memory.get_type();
      const bool has_hbm_tag = memory.get_tag().starts_with("HBM");
      const bool is_dram = type == Type::hbm || type == Type::ddr3 || type == Type::ddr4 ||
                           (type == Type::dram && !memory.get_tag().starts_with("HOST") &&
                            !memory.get_tag().starts_with("PLRAM"));
      if (!memory.get_used() || !is_dram) continue;
      banks.push_back(memory.get_index());
      is_hbm |= has_hbm_tag;
    }
    for (const int taken : network_.banks()) {
      if (!is_hbm && banks.size() > 1) std::erase(banks, taken);
    }
    const std::size_t first = is_hbm ? design_.engine * hbm_banks_an_engine : design_.engine;
    if (banks.empty()) raise(ErrorCode::unavailable, "the xclbin uses no DDR or HBM bank");
    data_bank_ = banks[first % banks.size()];
    receive_bank_ = is_hbm ? banks[(first + 1) % banks.size()] : data_bank_;
  }

  Design design_;
  xrt::ip engine_;
  xrt::kernel controller_;
  xrt::run run_;
  NetworkStack network_;
  int data_bank_ = 0;
  int receive_bank_ = 0;
};

}  // namespace

std::shared_ptr<Device> open_xrt(unsigned index, const stretto_roster& roster) {
  Design design = load_design(index, roster);
  return attempt("the xclbin's kernels cannot be opened",
                 [&] { return std::make_shared<XrtCard>(std::move(design)); });
}

}  // namespace stretto::detail::fpga
