"""PyTorch on Muster. Importing this registers the backend "muster" and the address "muster://".

Where MUSTER_SCHEDULER is set, as under `muster run`, PyTorch imports it by itself. Ranks then meet
through the scheduler instead of a plaintext TCPStore, and groups that name "gloo", or no backend,
run on Muster's links.
"""

import torch

from muster._autoload import OLDEST_RELEASE, torch_release

if torch_release() < OLDEST_RELEASE:
    raise ImportError(
        f"Muster needs PyTorch {'.'.join(map(str, OLDEST_RELEASE))} or later, "
        f"but this is {torch.__version__}"
    )

from muster.torch.elastic import Elastic
from muster.torch.registration import communicator, register
from muster.torch.session import node
from muster.torch.store import Store

__all__ = ["Elastic", "Store", "communicator", "node", "register"]

register()
