"""What PyTorch loads by itself, through entry points. Outside a Muster job it changes nothing."""

import importlib
import os
from typing import Any


def on_torch_import() -> None:
    if os.environ.get("MUSTER_SCHEDULER", "").strip():
        importlib.import_module("muster.torch")


def torchrun_handler() -> Any:
    """Every torchrun asks for this, while its own modules are still being imported."""
    return lambda parameters: importlib.import_module("muster.torch.torchrun").Handler(parameters)
