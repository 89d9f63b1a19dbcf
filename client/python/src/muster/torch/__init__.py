"""PyTorch on Muster. Importing this registers the backend "muster" and the address "muster://".

Where MUSTER_SCHEDULER is set, as under `muster run`, the default "env://" goes through the
scheduler too, whatever the backend. So no plaintext TCPStore is opened.
"""

import torch.distributed as dist

from muster.torch import rendezvous
from muster.torch.elastic import Elastic
from muster.torch.process_group import ProcessGroup, create
from muster.torch.session import node
from muster.torch.store import Store

__all__ = ["Elastic", "ProcessGroup", "Store", "node", "register"]


def register() -> None:
    """Importing does this."""
    dist.Backend.register_backend("muster", create, extended_api=True, devices=["cpu", "cuda"])
    rendezvous.register()


register()
