"""How the backend's Python code looks to PyTorch's compiler and to its profiler."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame

Method = TypeVar("Method", bound=Callable[..., Any])

_is_profiling = torch._C._autograd._profiler_enabled


def uncompiled(method: Method) -> Method:
    """Keeps torch.compile out of a method, and of all that it calls. torch.compiler.disable would
    do that too, but it imports the compiler, which takes seconds."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(method.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return method


def _begin_event(name: str, tensors: Sequence[Any]) -> Callable[[], None]:
    """Begins a profiler event, and returns the function that ends it. A collective overlaps the
    events that follow it. The profiler allows that only if the event ends on a different thread
    from the one that began it."""
    event = torch.autograd._record_function_with_args_enter(name, *tensors)
    ending = torch.futures.Future()
    torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(event, ending)

    def end() -> None:
        thread = threading.Thread(target=ending.set_result, args=(None,), name="muster-profile")
        thread.start()
        thread.join()

    return end


def traced(title: str, inputs_at: int | None = 0) -> Callable[[Method], Method]:
    """Decorates a method that returns a Work. A profile gets an event such as "gloo:all_reduce"
    that lasts until the work has ended, with the shapes of the argument at that position."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        @uncompiled
        def run(backend: Any, *arguments: Any) -> Any:
            if not _is_profiling():
                return method(backend, *arguments)
            inputs = () if inputs_at is None else arguments[inputs_at]
            shown = [inputs] if isinstance(inputs, torch.Tensor) else inputs
            name = f"{backend.group.backend_name}:{title}"
            end_event = _begin_event(name, shown)
            try:
                work = method(backend, *arguments)
            except BaseException:
                end_event()
                raise
            work.at_end(end_event)
            return work

        return run  # type: ignore[return-value]

    return decorate
