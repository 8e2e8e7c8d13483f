"""Runs steps on a GPU. One of answers is a copy in, the launch of a captured graph, and a small copy out."""

import itertools
import logging
import math
import threading
import weakref
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import NDArray

from lastword.core.errors import first_line
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.generate.decoder import Chunk, Row, StepCosts
from lastword.runtime.backends.cuda.device import Buffer, Gpu
from lastword.runtime.backends.cuda.feeds import (
    SPARE_BLOCKS,
    captured_shape,
    exact_feeds,
    padded_feeds,
    power_of_two,
)
from lastword.runtime.backends.cuda.passes.top_logits import top_count
from lastword.runtime.backends.cuda.rows import DeviceLogits, device_rows
from lastword.runtime.captures import alone_on_gpus, using_gpu
from lastword.runtime.hidden_states import States
from lastword.runtime.paged_decoder import Feeds, PagedDecoder
from lastword.runtime.rotary import RotaryInputs
from lastword.runtime.signature import CacheTensor, Signature, StateTensor

log = logging.getLogger(__name__)

_ON_HOST = "attention_metadata"  # it sizes the launches
_UNCAPTURED = -1
_MOST_FAILURES = 3  # another thread may spoil a capture, by freeing a model
_WIDEST_FLASH = 256  # heads. FlashAttention came with the same GPUs as bfloat16
_ALIGNMENT = 64
_LEAST_BUFFER = 1 << 16


@dataclass(frozen=True)
class Tensor:
    buffer: Buffer
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def view(self, data: NDArray[np.uint8]) -> NDArray[Any]:
        """Its part of a copy of its buffer."""
        return data[self.offset : self.end].view(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class _Step:
    """A binding for feeds of certain shapes. A captured graph remembers its addresses."""

    binding: ort.IOBinding
    inputs: dict[str, Tensor]
    logits: Tensor
    summary: dict[str, Tensor]
    graph_id: int = _UNCAPTURED


class _Captured(threading.local):
    """ONNX Runtime keeps captured graphs for each thread."""

    def __init__(self) -> None:
        self.ids: set[int] = set()


class CudaDecoder(PagedDecoder[Tensor]):
    def __init__(
        self,
        session: ort.InferenceSession,
        gpu: Gpu,
        signature: Signature,
        cache: CacheLayout,
        costs: StepCosts,
        rotary: RotaryInputs,
        *,
        captures: bool,
    ) -> None:
        self._session, self._gpu, self._captures = session, gpu, captures
        super().__init__(signature, cache, costs, rotary)
        self._types = {value.name: _dtype(value.type) for value in session.get_inputs()}
        self._tables = {
            name: [self._uploaded(table.numpy().astype(self._types[name])) for table in pair]
            for name, pair in rotary.tables.items()
        }
        self._has_flash = gpu.has_bfloat16 and all(
            each.head_size <= _WIDEST_FLASH for each in signature.caches
        )
        self._buffers: dict[Hashable, Buffer] = {}
        self._steps: dict[Hashable, _Step] = {}
        self._captured, self._failures = _Captured(), Counter[int]()
        self._latest: weakref.WeakSet[DeviceLogits] = weakref.WeakSet()

    def _rows(self, batch: Sequence[Chunk], is_long: bool) -> list[list[Row]]:
        if self._has_flash or captured_shape(batch, self.cache.block_tokens):
            return self._step(batch, is_long)
        # The other kernel for prompts copies as many keys for every sequence as the longest one has.
        rows = {
            at: self._step([chunk], is_long)[0] for at, chunk in enumerate(batch) if len(chunk.token_ids) > 1
        }
        if answers := {at: chunk for at, chunk in enumerate(batch) if at not in rows}:
            rows |= zip(answers, self._step([*answers.values()], is_long), strict=True)
        return [rows[at] for at in range(len(batch))]

    def _step(self, batch: Sequence[Chunk], is_long: bool) -> list[list[Row]]:
        counts, block_tokens = self.cache.block_counts, self.cache.block_tokens
        if shape := captured_shape(batch, block_tokens):
            feeds = padded_feeds(batch, counts, shape, block_tokens)
            if (key := (shape, is_long)) not in self._steps:
                self._steps[key] = self._bind(feeds, self.pools, is_long, graph_id=len(self._steps) + 1)
            step = self._steps[key]
        else:
            step = self._bind(feeds := exact_feeds(batch, counts), self.pools, is_long)
        self._run(step, feeds)

        ids, top, totals = step.summary.values()
        data = self._gpu.download(totals.buffer, 0, totals.end)
        wanted = sum(chunk.logit_count for chunk in batch)
        self._latest.add(logits := DeviceLogits(self._gpu, step.logits.buffer, wanted, step.logits.shape[1]))
        rows = device_rows(logits, ids.view(data), top.view(data), totals.view(data)[:, 0])
        return [list(itertools.islice(rows, chunk.logit_count)) for chunk in batch]

    def _states_of(self, batch: Sequence[Chunk], pools: Sequence[Tensor], is_long: bool) -> States:
        pairs = zip(self._signature.pasts, pools, strict=True)
        feeds = exact_feeds(batch, {past.group: pool.shape[0] - SPARE_BLOCKS for past, pool in pairs})
        feeds["logit_rows"] = np.arange(len(feeds["input_ids"]), dtype=np.int64)
        step = self._bind(feeds, pools, is_long)
        step.binding.bind_output("hidden_states")
        self._run(step, feeds)
        return np.split(step.binding.get_outputs()[-1].numpy().copy(), feeds["sequence_starts"][1:-1])

    def _new_pool(self, past: CacheTensor | StateTensor, blocks: int) -> Tensor:
        shape = blocks + SPARE_BLOCKS, *past.block_shape(self.cache.block_tokens)
        return Tensor(self._gpu.zeros(math.prod(shape) * past.dtype.itemsize), 0, past.dtype, shape)

    def _uploaded(self, array: NDArray[Any]) -> Tensor:
        self._gpu.upload(buffer := self._gpu.zeros(array.nbytes), array)
        return Tensor(buffer, 0, array.dtype, array.shape)

    def _bind(
        self, feeds: Feeds, pools: Sequence[Tensor], is_long: bool, graph_id: int = _UNCAPTURED
    ) -> _Step:
        rows, vocabulary = len(feeds["head_rows"]), self._signature.vocabulary
        top, floats = (rows, top_count(vocabulary)), np.dtype(np.float32)
        names = sorted(feeds.keys() & self._types.keys() - {_ON_HOST})
        inputs = self._lay_out("inputs", {name: (feeds[name].dtype, feeds[name].shape) for name in names})
        logits = self._lay_out("logits", {"logits": (floats, (rows, vocabulary))})
        summary = self._lay_out(
            "summary",
            {
                "top_ids": (np.dtype(np.int64), top),
                "top_logits": (floats, top),
                "log_totals": (floats, (rows, 1)),
            },
        )
        pasts = list(zip(self._signature.pasts, pools, strict=True))
        tables = {name: pair[is_long] for name, pair in self._tables.items()}

        binding = self._session.io_binding()
        for bind, tensors in (
            (binding.bind_input, inputs | tables | {past.input_name: pool for past, pool in pasts}),
            (binding.bind_output, logits | summary | {past.output_name: pool for past, pool in pasts}),
        ):
            for name, each in tensors.items():
                dtype, pointer = int(ir.DataType.from_numpy(each.dtype)), each.buffer.pointer + each.offset
                bind(name, self._gpu.kind, self._gpu.index, dtype, each.shape, pointer)
        if _ON_HOST in self._types:
            binding.bind_cpu_input(_ON_HOST, feeds[_ON_HOST])
        return _Step(binding, inputs, logits["logits"], summary, graph_id)

    def _lay_out(
        self, role: str, forms: dict[str, tuple[np.dtype[Any], tuple[int, ...]]]
    ) -> dict[str, Tensor]:
        """End to end, so that one copy moves them all. Steps of about the same size share a buffer."""
        sizes = (math.prod(shape) * dtype.itemsize for dtype, shape in forms.values())
        *offsets, total = itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        if (key := (role, power_of_two(max(total, _LEAST_BUFFER)))) not in self._buffers:
            self._buffers[key] = self._gpu.zeros(key[1])
        places = zip(forms.items(), offsets, strict=True)
        return {name: Tensor(self._buffers[key], offset, *form) for (name, form), offset in places}

    def _run(self, step: _Step, feeds: Feeds) -> None:
        for logits in self._latest:  # somebody still holds rows of the run before
            logits.fetch_all()
        self._latest.clear()
        *_, last = step.inputs.values()
        data = np.zeros(last.end, np.uint8)
        for name, tensor in step.inputs.items():
            tensor.view(data)[...] = feeds[name]
        self._gpu.upload(last.buffer, data)

        if step.graph_id in self._captured.ids:
            self._launch(step, step.graph_id)
        elif not self._capture(step):
            self._launch(step, _UNCAPTURED)

    def _capture(self, step: _Step) -> bool:
        """Whether it has now run. A capture runs a step several times, and each writes the same."""
        if (
            step.graph_id == _UNCAPTURED
            or not self._captures
            or self._failures[step.graph_id] == _MOST_FAILURES
        ):
            return False
        with alone_on_gpus() as is_alone:
            if not is_alone:
                return False
            try:
                self._launch(step, step.graph_id)
            except Exception as error:  # ONNX Runtime's exceptions share no base class
                self._failures[step.graph_id] += 1
                log.warning(
                    "a step of %d rows could not be captured: %s", step.logits.shape[0], first_line(error)
                )
                return False
        self._captured.ids.add(step.graph_id)
        return True

    def _launch(self, step: _Step, graph_id: int) -> None:
        options = ort.RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(graph_id))
        with using_gpu():
            self._session.run_with_iobinding(step.binding, options)


def _dtype(name: str) -> np.dtype[Any]:
    """From a name such as "tensor(bfloat16)"."""
    return ir.DataType[name.removeprefix("tensor(").removesuffix(")").upper()].numpy()
