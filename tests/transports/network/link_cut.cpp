// For test_hosts.py, which cuts a host off once all ranks are ready. Each then prints how many
// ranks its shrink kept, and waits for the file that the argument names.
#include <unistd.h>

#include <array>
#include <iostream>
#include <stretto/stretto.hpp>

int main(int /*argc*/, char** argv) {
  stretto::Communicator world = stretto::Communicator::world();
  const std::string name = "rank " + std::to_string(world.rank());
  std::array values{1};
  world.all_reduce(values, stretto::max);
  world.set_timeout(std::chrono::seconds(4));
  std::cout << name + " is ready\n" << std::flush;
  try {
    while (true) world.all_reduce(values, stretto::max);
  } catch (const stretto::Error& error) {
    std::cout << name + " failed: " + error.what() + "\n" << std::flush;
  }
  try {
    std::cout << name + " kept " + std::to_string(world.shrink().size()) + "\n" << std::flush;
  } catch (const stretto::Error& error) {
    std::cout << name + " kept none: " + error.what() + "\n" << std::flush;
  }
  while (access(argv[1], F_OK) != 0) usleep(10000);
  _exit(0);  // MPI_Finalize would wait for the host that was cut off
}
