"""Each way to name a backend for CUDA tensors, on 2 ranks that share a real GPU."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import muster.torch

os.environ |= {"NCCL_HOSTID": str(os.getpid()), "NCCL_SOCKET_IFNAME": "lo"}
GPU = torch.device("cuda:0")


def gradients(hook=None):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 512)).to(GPU)
    model = nn.parallel.DistributedDataParallel(network, bucket_cap_mb=1)
    if hook is not None:
        model._register_builtin_comm_hook(hook)
    torch.manual_seed(dist.get_rank())
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        for _ in range(3):
            model(torch.randn(64, 512, device=GPU)).square().mean().backward()
        return [parameter.grad.cpu() for parameter in network.parameters()]


def sharded_gradient():
    torch.manual_seed(0)
    mesh = dist.init_device_mesh("cuda", (2,))
    model = fully_shard(nn.Linear(6, 6, bias=False).to(GPU), mesh=mesh)
    model.set_gradient_divide_factor(0.5)
    model(torch.full((1, 6), dist.get_rank() + 1.0, device=GPU)).sum().backward()
    return model.weight.grad.full_tensor().unique().item()


def runs_on_muster(device):
    return "muster" in type(dist.group.WORLD._get_backend(device)).__module__


torch.cuda.set_device(GPU)
expected = None
for backend, options, on_muster in [
    ("nccl", {}, False),
    ("muster", {"device_id": GPU}, True),
    ("gloo", {}, True),
    (None, {}, True),
    (None, {"device_id": GPU}, True),
    ("cpu:muster,cuda:nccl", {}, False),
    ("cpu:gloo,cuda:nccl", {"device_id": GPU}, False),
]:
    dist.init_process_group(backend, **options)
    rank = dist.get_rank()
    assert runs_on_muster(GPU) == on_muster
    expected = expected or gradients()
    torch.testing.assert_close(gradients(), expected)
    halves = gradients(dist.BuiltinCommHookType.FP16_COMPRESS)
    torch.testing.assert_close(halves, expected, atol=1e-4, rtol=1e-2)
    assert sharded_gradient() == 6
    dist.all_reduce(total := torch.ones(1, device=GPU), group=dist.new_group([0, 1]))
    dist.all_gather_object(ranks := [None, None], rank)
    dist.barrier(device_ids=[0])
    assert (total.item(), ranks) == (2, [0, 1])
    if backend not in ("nccl", None):
        assert runs_on_muster(torch.device("cpu"))
        dist.all_reduce(total := torch.ones(1))
        assert (total.item(), muster.torch.communicator().size) == (2, 2)
    if on_muster:
        dist.all_reduce(sparse := torch.eye(2, device=GPU).to_sparse())
        assert torch.equal(sparse.to_dense(), 2 * torch.eye(2, device=GPU))
    if backend == "gloo":
        dist.all_reduce(total := torch.ones(1, device=GPU if rank else "cpu"))
        assert total.item() == 2
    dist.destroy_process_group()
    print(backend, *options, "passed", flush=True)
