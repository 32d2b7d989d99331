"""mpirun -n 3 python all_reduce.py"""

import numpy as np
import stretto

world = stretto.Communicator.world()
gradient = np.full(1_000_000, world.rank + 1, np.float32)
world.all_reduce(gradient, stretto.sum)
if world.rank == 0:
    print(f"{world.size} ranks on {world.transport}: {gradient[0]}")
