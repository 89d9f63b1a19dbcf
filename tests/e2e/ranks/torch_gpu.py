"""The backend on CUDA tensors. On the stand-ins, which take any memory for a device's, the CPU's
tensors are sent the same way."""

import os

import torch
import torch.distributed as dist
from checks import raises

import muster.torch
from muster.torch import gpu

os.environ |= {"NCCL_HOSTID": str(os.getpid()), "NCCL_SOCKET_IFNAME": "lo"}
device = "cuda:0"
if os.environ.get("STAND_IN_ANY_POINTER"):
    device, gpu.has, gpu.place_of = "cpu", lambda _: True, lambda _: (0, 0)

dist.init_process_group("muster")
rank, size = dist.get_rank(), dist.get_world_size()


def own(of=rank, dtype=torch.float32):
    return (torch.arange(6, device=device).reshape(2, 3) + 10 * of).to(dtype)


total = sum(own(of) for of in range(size))
for dtype in (torch.float32, torch.bfloat16, torch.int16, torch.complex64):
    dist.all_reduce(strided := own(dtype=dtype).t())
    assert torch.equal(strided, total.t().to(dtype)), dtype
assert torch.equal(dist.all_reduce(own(), async_op=True).get_future().wait()[0], total)

dist.broadcast(copy := own(), 1)
assert torch.equal(copy, own(1))
dist.all_gather(blocks := [own() for _ in range(size)], own())
assert all(torch.equal(block, own(of)) for of, block in enumerate(blocks))
dist.reduce_scatter(out := own(), [own() * (of + 1) for of in range(size)])
assert torch.equal(out, total * (rank + 1))

# These go by way of the host.
dist.reduce(out := own(), 0)
assert rank > 0 or torch.equal(out, total)
dist.all_to_all(blocks, [own() + of for of in range(size)])
assert all(torch.equal(block, own(of) + rank) for of, block in enumerate(blocks))
dist.send(own(), 1) if rank == 0 else dist.recv(out, 0)
assert rank == 0 or torch.equal(out, own(0))

torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1).to(device))
model(own()).sum().backward()
assert torch.equal(model.module.weight.grad[0], total.sum(0) / size)

# The refusal fails the group, so no rank may still be in an earlier call.
muster.torch.node().barrier("trained")
with raises(muster.MusterError, "an input of 6 elements does not fit an output of 6"):
    dist.all_gather_into_tensor(own(), own())
print("passed")
