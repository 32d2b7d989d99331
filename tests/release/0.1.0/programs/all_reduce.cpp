// mpirun -n 4 ./all_reduce
#include <iostream>
#include <stretto/stretto.hpp>
#include <vector>

int main() {
  auto world = stretto::Communicator::world();
  std::vector<float> gradient(1'000'000, static_cast<float>(world.rank() + 1));
  world.all_reduce(gradient, stretto::sum);
  if (world.rank() == 0) {
    std::cout << world.size() << " ranks on " << world.transport() << ": " << gradient[0] << '\n';
  }
}
