"""The rendezvous backend: torchrun --rdzv-backend muster --rdzv-endpoint HOST:PORT --rdzv-id JOB.

The agents are the nodes of that job, and each of its worlds is one round. A round's workers are a
run of a second job, JOB/workers, so that their own store is authenticated too.
"""

import os
import secrets
import sys
from typing import Any

from torch.distributed.elastic import rendezvous

import muster
from muster.communicator import describe
from muster.torch.store import Store

_SETTINGS = ["tls_dir", "tls_ca", "tls_server_name", "insecure", "transport"]
_SETTINGS += ["join_timeout", "node_timeout", "settle_time"]
# torchrun adds these itself.
_IGNORED = {"timeout", "rank"}
# These settings belong to an agent, and would mislead its workers.
_AGENTS_OWN = ["NODE_ID", "RANK", "WORKERS", "SERVERS", "ON_FAILURE", "MIN_WORKERS", "SETTLE_TIME"]
_AGENTS_OWN += ["LOCAL_RANK", "LAUNCHER_ID", "RESTARTED_RUN"]


class Handler(rendezvous.RendezvousHandler):  # type: ignore[misc]
    def __init__(self, parameters: Any) -> None:
        if unknown := set(parameters.config) - set(_SETTINGS) - _IGNORED:
            raise muster.InvalidArgumentError(
                f"--rdzv-conf has {', '.join(sorted(unknown))}; it takes {', '.join(_SETTINGS)}"
            )
        settings = {name: parameters.config.get(name) for name in _SETTINGS}
        for name, value in (settings | {"scheduler": parameters.endpoint}).items():
            if value:
                os.environ[f"MUSTER_{name.upper()}"] = str(value)
        if not os.environ.get("MUSTER_SCHEDULER"):
            raise muster.InvalidArgumentError(
                "--rdzv-backend muster needs a scheduler: give --rdzv-endpoint HOST:PORT"
            )
        is_named = parameters.run_id != "none"
        self._job = parameters.run_id if is_named else os.environ.get("MUSTER_JOB", "")
        if not self._job:
            raise muster.InvalidArgumentError("the job needs a name: give --rdzv-id")
        self._least, self._most = parameters.min_nodes, parameters.max_nodes
        self._node: muster.Node | None = None
        self._world: muster.Communicator | None = None
        self._watch: muster.Request | None = None
        self._stores: list[Store] = []
        self._is_resize_due = False
        self._is_closed = False

    def get_backend(self) -> str:
        return "muster"

    def get_run_id(self) -> str:
        return self._job

    def _join(self) -> muster.Node:
        shrinks = self._least < self._most
        # An agent takes no links, so it leaves the peer ports to its workers.
        ports = {name: os.environ.pop(f"MUSTER_{name}", "") for name in ("ADVERTISE", "INTERFACE")}
        try:
            return muster.join(
                job=self._job,
                workers=self._most,
                on_failure="shrink" if shrinks else "wait",
                min_workers=self._least if shrinks else None,
                listen="127.0.0.1:0",
                dial_only=True,
            )
        finally:
            os.environ.update({f"MUSTER_{name}": text for name, text in ports.items() if text})

    def next_rendezvous(self) -> Any:
        try:
            self._node = node = self._node or self._join()
            if self._world is not None:
                self._world.abort("its workers must start again")
                self._world.close()
            self._world = world = node.world()
            name = node.kv.compare_and_set("torchrun/name", None, secrets.token_hex(8))[1]
        except muster.RemovedError as error:
            raise rendezvous.RendezvousGracefulExitError(str(error)) from error
        except (muster.PeerFinishedError, muster.PeerAbortedError) as error:
            self._is_closed = True
            raise rendezvous.RendezvousClosedError(str(error)) from error
        except muster.DeadlineError as error:
            raise rendezvous.RendezvousTimeoutError(str(error)) from error
        # Only shutdown() matches this receive, so until then it ends only if the world fails.
        self._watch = world.start.receive(bytearray(), world.rank)
        self._is_resize_due = False

        generation = world.progress.generation
        for variable in _AGENTS_OWN:
            os.environ.pop(f"MUSTER_{variable}", None)
        os.environ["MUSTER_JOB"] = f"{self._job}/workers"
        os.environ["MUSTER_RUN_ID"] = f"{(name or b'').decode()}-{generation}"
        self._stores.append(Store(node, f"torchrun/{generation}/"))
        # The port is invalid, so a worker that would open a plaintext TCPStore fails instead.
        nowhere = rendezvous.RendezvousStoreInfo("localhost", -1)
        return rendezvous.RendezvousInfo(self._stores[-1], world.rank, world.size, nowhere)

    def num_nodes_waiting(self) -> int:
        """Returns a number above 0 once there must be another round."""
        if self._node is None or self._world is None or self._watch is None:
            return 0
        while (event := self._node.events.next(0)) is not None:
            is_news = event.epoch >= self._world.progress.epoch
            self._is_resize_due |= is_news and event.type == muster.EventType.RESIZE_DUE
        return int(self._is_resize_due or self._watch.done())

    def is_closed(self) -> bool:
        return self._is_closed

    def set_closed(self) -> None:
        self._is_closed = True
        if self._node is not None:
            self._node.abort("the rendezvous was closed")

    def shutdown(self) -> bool:
        """torchrun calls this as it ends, also on the way out of a failure."""
        node, self._node, self._is_closed = self._node, None, True
        if node is None:
            return True
        error = sys.exc_info()[1]
        try:
            if error is not None and not isinstance(error, rendezvous.RendezvousError):
                node.abort(describe(error))
            elif error is None:
                if self._world is not None and self._watch is not None and not self._watch.done():
                    self._world.send(b"", self._world.rank)
                    self._watch.wait()
                node.finish()
        except muster.MusterError:
            return False
        finally:
            node.close()
        return True
