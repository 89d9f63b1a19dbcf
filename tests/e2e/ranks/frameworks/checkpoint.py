"""Saves a sharded model at once, from a thread and from a process, and loads each copy back."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
from torch.distributed.fsdp import fully_shard

from common import network, report, train

if __name__ == "__main__":
    dist.init_process_group("gloo")
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    model = fully_shard(network(), mesh=mesh)
    train(model, dist.get_rank())
    dcp.save(model.state_dict(), checkpoint_id="now")
    for kind in AsyncCheckpointerType:
        options = {"checkpoint_id": kind.name, "async_checkpointer_type": kind}
        dcp.async_save(model.state_dict(), **options).result()
    for name in ("now", *(kind.name for kind in AsyncCheckpointerType)):
        dcp.load((copy := network()).state_dict(), checkpoint_id=name)
        for loaded, sharded in zip(copy.parameters(), model.parameters(), strict=True):
            assert torch.equal(loaded, sharded.full_tensor())
    report(copy.parameters())
    dist.destroy_process_group()
