"""arrays.py FOLDER: one rank of a CuPy job that knows nothing of Stretto."""

import os
import pickle
import sys
import time
from pathlib import Path

import cupy
from cupy.cuda import nccl

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
id_file = Path(sys.argv[1]) / "id"
if rank == 0:
    id_file.with_suffix(".new").write_bytes(pickle.dumps(nccl.get_unique_id()))
    id_file.with_suffix(".new").rename(id_file)
while not id_file.exists():
    time.sleep(0.01)
comm = nccl.NcclCommunicator(size, pickle.loads(id_file.read_bytes()), rank)
assert (comm.rank_id(), comm.size(), comm.device_id()) == (rank, size, 0)

count, kind, stream = 1001, nccl.NCCL_FLOAT32, cupy.cuda.Stream.null.ptr
everyones = cupy.arange(size * size * count, dtype=cupy.float32).reshape(size, size, count)
own = everyones[rank].copy()
out = cupy.zeros_like(own)
equal = cupy.testing.assert_array_equal

comm.allReduce(own.data.ptr, out.data.ptr, own.size, kind, nccl.NCCL_SUM, stream)
equal(out, everyones.sum(0))
comm.reduce(own.data.ptr, out.data.ptr, own.size, kind, nccl.NCCL_MAX, 1, stream)
equal(out, everyones.max(0) if rank == 1 else everyones.sum(0))
comm.reduceScatter(own.data.ptr, out.data.ptr, count, kind, nccl.NCCL_SUM, stream)
equal(out[0], everyones.sum(0)[rank])
comm.allGather(own.data.ptr, out.data.ptr, count, kind, stream)
equal(out, everyones[:, 0])
comm.broadcast(own.data.ptr, out.data.ptr, own.size, kind, 1, stream)
equal(out, everyones[1])
nccl.groupStart()
for peer in range(size):
    comm.send(own[peer].data.ptr, count, kind, peer, stream)
    comm.recv(out[peer].data.ptr, count, kind, peer, stream)
nccl.groupEnd()
equal(out, everyones[:, rank])
comm.check_async_error()
comm.destroy()
print("passed")
