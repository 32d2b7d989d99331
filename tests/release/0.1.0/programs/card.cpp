// STRETTO_TRANSPORT=cclo STRETTO_CCLO_DEVICE=model mpirun -n 3 ./card
#include <iostream>
#include <stretto/cclo.hpp>
#include <vector>

#include "sum_kernel.hpp"

int main() {
  using namespace stretto::cclo;
  auto world = stretto::Communicator::world();
  Card card(world);

  std::vector<int> values(1000, 1);
  Buffer<int> on_card = card.allocate<int>(values.size());
  world.copy(values, on_card);
  for (int step = 0; step < 3; ++step) world.all_reduce(on_card, stretto::sum);
  world.copy(on_card, values);

  // On a card this would start the kernel through XRT. Here it runs as plain C++.
  Ports ports = card.simulated_ports();
  float total = 0;
  std::uint32_t code = 0;
  card.lend([&](const Loan& loan) {
    code = sum_kernel<ControlWord, DataWord>(ports.control, ports.control, ports.data, ports.data,
                                             loan.communicator, loan.arithmetic.f32, world.rank(),
                                             total);
  });
  if (world.rank() == 0)
    std::cout << values[0] << " from the host, " << total << " from the kernels\n";
  return code == 0 ? 0 : 1;
}
