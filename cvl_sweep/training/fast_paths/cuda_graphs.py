"""Training steps as CUDA graphs. Launched one by one, a step's kernels would leave a GPU idle."""

import gc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from cvl_sweep.errors import GraphCaptureError
from cvl_sweep.kernels.streams import get_stream
from cvl_sweep.methods import Context, Outcome
from cvl_sweep.models import Batch
from cvl_sweep.utils.machine import pause_garbage_collection

MAX_GRAPH_COUNT = 16  # Each keeps a batch and a cuBLAS workspace on the GPU.
_REPLAY_TOLERANCE = 0.05  # Of each tensor's update. Some kernels have no deterministic version.
_STREAM_POOL_SIZE = 32  # torch returns the streams of one priority in rotation.
_SYNCHRONIZATION_WARNING = "called a synchronizing CUDA operation"

_graphs_by_stream: WeakValueDictionary[int, torch.cuda.CUDAGraph] = WeakValueDictionary()


def _reserve_capture_stream(graph: torch.cuda.CUDAGraph) -> torch.cuda.Stream:
    """Destroying a graph frees the cuBLAS workspace of its stream, so no two live graphs share one.

    The high priority puts the step's critical path ahead of the work on its side streams.
    """
    for _ in range(2):
        for _ in range(_STREAM_POOL_SIZE):
            stream = torch.cuda.Stream(priority=-1)
            if _graphs_by_stream.setdefault(stream.cuda_stream, graph) is graph:
                return stream
        gc.collect()  # Reference cycles may hold the graphs of finished trials.
    raise RuntimeError(f"All {_STREAM_POOL_SIZE} high-priority streams belong to live graphs.")


class CudaGraphBackend:
    def __init__(self) -> None:
        self._memory_pool: Any = None

    def run_warmup_step(self, step: Callable[[], Outcome]) -> tuple[Outcome, bool]:
        """Runs `step`, and returns whether it can be captured: it must not wait for the GPU."""
        current = torch.cuda.current_stream()
        stream = get_stream(current.device, "warm-up")
        stream.wait_stream(current)
        with (
            torch.cuda.stream(stream),
            warnings.catch_warnings(record=True, action="always") as caught,
        ):
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outcome = step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        current.wait_stream(stream)
        return outcome, not any(_SYNCHRONIZATION_WARNING in str(item.message) for item in caught)

    def capture(self, step: Callable[[], Outcome]) -> tuple[Outcome, Callable[[], None]]:
        """Records `step` without running it. The returned function runs it and refills the outcome.

        `torch.cuda.graph` is not used, as it empties the allocator's cache for every graph.
        """
        if self._memory_pool is None:
            torch.cuda.empty_cache()  # Nothing else frees the pools of destroyed graphs.
        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            stream = _reserve_capture_stream(graph)
            # Starting a capture writes the random state that queued replays have yet to read.
            stream.wait_stream(current)
            # Destroying another graph meanwhile would invalidate the capture.
            with torch.cuda.stream(stream), pause_garbage_collection():
                graph.capture_begin(self._memory_pool, "thread_local")
                try:
                    outcome = step()
                finally:
                    graph.capture_end()
            current.wait_stream(stream)
        except Exception as error:
            raise GraphCaptureError(f"A CUDA graph could not be captured: {error}") from error
        self._memory_pool = graph.pool()
        return outcome, graph.replay

    def reset(self) -> None:
        """A memory pool ends with its last graph."""
        self._memory_pool = None


@dataclass(frozen=True)
class _CapturedStep:
    input_storages: list[torch.UntypedStorage]
    outcome: Outcome
    replay: Callable[[], None]


def _iter_tensors(value: object) -> Iterator[Tensor]:
    for member in (value if isinstance(value, dict) else vars(value)).values():
        if isinstance(member, Tensor):
            yield member
        elif isinstance(member, dict) or is_dataclass(member):
            yield from _iter_tensors(member)


class CudaGraphCache:
    """For each shape of batch, runs the first step eagerly, captures the second and replays it.

    Args:
        backend: Captures the graphs.
        state: Every tensor that a step updates. With it, the first graph of each phase of a method
            is compared with an eager step.

    Attributes:
        obstacle: Why the steps run eagerly after all, if they do.
    """

    def __init__(self, backend: CudaGraphBackend, state: list[Tensor]) -> None:
        self._backend, self._state = backend, state
        self._drawn_names: tuple[str, ...] = ()
        self._seen_keys: set[object] = set()
        self.captured_steps: dict[object, _CapturedStep] = {}
        self.obstacle: str | None = None

    def run(
        self, step: Callable[[Batch, Context], Outcome], batch: Batch, context: Context
    ) -> Outcome:
        """`step` must depend on tensors alone. Its outcome is valid only until the next call."""
        run_step = partial(step, batch, context)
        if self.obstacle:
            return run_step()
        if tuple(context.drawn) != self._drawn_names:  # The method's warm-up has ended.
            self._drawn_names = tuple(context.drawn)
            self._seen_keys.clear()
            self.captured_steps.clear()
            self._backend.reset()
        inputs = [*_iter_tensors(batch), *context.drawn.values()]
        key = (batch.width, batch.packing and batch.packing.sizes, *(x.shape for x in inputs))
        if key not in self._seen_keys:
            self._seen_keys.add(key)
            outcome, is_capturable = self._backend.run_warmup_step(run_step)
            self.obstacle = None if is_capturable else "a step waits for the GPU"
            return outcome
        # Most of a batch's tensors are views of one storage, which takes one copy.
        storages = list({id(s): s for s in map(Tensor.untyped_storage, inputs)}.values())
        if captured := self.captured_steps.get(key):
            for target, source in zip(captured.input_storages, storages, strict=True):
                target.copy_(source)
        elif len(self.captured_steps) < MAX_GRAPH_COUNT:
            captured = _CapturedStep(storages, *self._backend.capture(run_step))
            self.captured_steps[key] = captured
            if len(self.captured_steps) == 1:
                return self._verify_replay(captured, run_step)
        else:
            return run_step()
        captured.replay()
        return captured.outcome

    def _verify_replay(self, captured: _CapturedStep, run_step: Callable[[], Outcome]) -> Outcome:
        """Takes the step both ways from one state, and keeps the eager result."""
        before = [tensor.clone() for tensor in self._state]
        device = before[0].device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            captured.replay()
        replayed = [tensor.clone() for tensor in self._state]
        for tensor, value in zip(self._state, before, strict=True):
            tensor.copy_(value)
        outcome = run_step()
        error, update = (
            torch.stack([(a - b).float().norm() for a, b in zip(self._state, other, strict=True)])
            for other in (replayed, before)
        )
        if (error > _REPLAY_TOLERANCE * update).any() or (error.isnan() != update.isnan()).any():
            self.obstacle = "a replayed step disagreed with an eager one"
        return outcome
