"""Training that goes on while ranks are lost, replaced, added and removed.

These modules do not depend on how ranks combine their work:

- `loop` gives the script its steps and batches, brings newcomers up to date, and ends the run.
- `membership` forms worlds, and recovers from losses.
- `replica` lists what every rank holds, `catch_up` loads it on a newcomer, and `state` sends it.
- `drift` finds ranks whose replicas differ, with the help of `fingerprint` and `comparison`.

These modules are synchronous data parallelism:

- `data_parallel` is the class `Elastic`, and has the protocol of one step.
- `gradients` averages the gradients in `buckets`, and `structure` follows changes to the model.
- `buffers` shares the model's buffers, and `scaling` keeps a GradScaler the same on all ranks.
"""

from muster.torch.elastic.data_parallel import Elastic

__all__ = ["Elastic"]
