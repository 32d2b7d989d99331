#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "tests/workloads/wavefront/probe.hpp"
#include "workloads/common/together.hpp"
#include "workloads/wavefront/simulation.hpp"

namespace wavefront {
namespace {

void damage(Bytes& file, u64 begin, u64 end, std::mt19937_64& random) {
  const bool is_whole = end - begin == file.size();
  for (u64 left = 1 + random() % 3; left > 0; --left) {
    const u64 at = begin + random() % (end - begin - 8);
    const u64 word = std::array<u64, 3>{0, all_lanes, random()}[random() % 3];
    if (random() % 2 == 0) {
      file[at] ^= std::byte(1 << random() % 8);
    } else {
      std::memcpy(&file[at & ~u64{3}], &word, 1 << random() % 4);
    }
  }
  if (is_whole && random() % 20 == 0) file.resize(random() % file.size());
}

}  // namespace

void fuzz_file(const std::string& path, u64 begin, u64 end, u32 rounds) {
  Bytes sound(std::filesystem::file_size(path));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(sound.data()), std::ssize(sound));
  stretto::run_threads(1, [&](stretto::Communicator& comm) {
    std::mt19937_64 random(begin);
    for (u32 round = 0; round < rounds; ++round) {
      Launch launch = {sound,       "victim", {130, 1, 1},
                       {128, 1, 1}, 1,        {{Argument::Kind::buffer, {}, 4096}}};
      damage(launch.code_object, begin, end, random);
      const Config small = {.arrays = 2, .units_per_array = 1, .l2 = {16384, 16, 64}};
      try {
        simulate(
            comm, launch,
            {.config = small, .is_functional = round % 2 == 0, .max_cycles = 20000, .workers = 1});
        fmt::print("ran\n");
      } catch (const workloads::SharedError& error) {
        fmt::print("{:?}\n", std::string_view(error.what()));
      }
    }
  });
}

}  // namespace wavefront
