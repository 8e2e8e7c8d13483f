"""Runs a graph as it is stored, one sequence at a time. It is the oracle for the lowered graph."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from lastword.core.errors import ModelError
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.generate.decoder import Chunk, StepCosts
from lastword.engine.generate.logprobs import HostRow
from lastword.runtime.captures import using
from lastword.runtime.hidden_states import States, Texts, chunk_spans
from lastword.runtime.rotary import RotaryInputs
from lastword.runtime.signature import Signature

_TOKEN_INPUTS = ("input_ids", "attention_mask", "position_ids", "head_rows")


class PlainDecoder:
    def __init__(
        self,
        session: ort.InferenceSession,
        signature: Signature,
        cache: CacheLayout,
        costs: StepCosts,
        rotary: RotaryInputs,
        *,
        device: str = "cpu",
        device_id: int = 0,
    ) -> None:
        self.cache, self.costs = cache, costs
        self._session = session
        self._signature = signature
        self._rotary = rotary
        self._device = device, device_id
        self._inputs = {value.name for value in session.get_inputs()}
        self._inputs -= {*(tensor.input_name for tensor in signature.pasts), *rotary.tables}
        if unknown := sorted(self._inputs - set(_TOKEN_INPUTS)):
            raise ModelError(f"the graph has an input {unknown[0]}, which lastword cannot fill")
        self._empty = [ort.OrtValue.ortvalue_from_numpy(tensor.at_start()) for tensor in signature.pasts]
        self._pasts: dict[Hashable, list[ort.OrtValue]] = {}

    def run(self, batch: Sequence[Chunk]) -> list[HostRow]:
        return [row for chunk in batch for row in self._run_chunk(chunk)]

    def forget(self, sequence: Hashable) -> None:
        self._pasts.pop(sequence, None)

    def hidden_states(self, texts: Texts) -> States:
        chunks = (Chunk(None, 0, text, {}, 0, self._rotary.is_long(len(text))) for text in texts)
        return [self._run("hidden_states", chunk, self._empty)[0].numpy()[0].copy() for chunk in chunks]

    def hidden_states_in_chunks(self, text: Sequence[int]) -> Iterator[NDArray[np.float32]]:
        pasts, is_long = self._empty, self._rotary.is_long(len(text))
        for start, end in chunk_spans(len(text), self.costs):
            states, *pasts = self._run(
                "hidden_states", Chunk(None, start, text[start:end], {}, 0, is_long), pasts
            )
            yield states.numpy()[0].copy()

    def _run_chunk(self, chunk: Chunk) -> list[HostRow]:
        pasts = self._pasts[chunk.sequence] if chunk.start else self._empty
        logits, *presents = self._run("logits", chunk, pasts)
        rows = logits.numpy()[0]
        if len(rows) < chunk.logit_count:  # some exports keep only the last token's
            return self.run(_one_row_each(chunk))
        self._pasts[chunk.sequence] = presents
        return [HostRow(row.astype(np.float32)) for row in rows[len(rows) - chunk.logit_count :]]

    def _run(self, output: str, chunk: Chunk, pasts: Sequence[ort.OrtValue]) -> list[ort.OrtValue]:
        """Gives `output` on the CPU, then the caches, which stay on the device as the next step's inputs."""
        with using(self._device[0]):
            binding = self._session.io_binding()
            feeds = {
                "input_ids": np.array([chunk.token_ids], np.int64),
                "attention_mask": np.ones((1, chunk.end), np.int64),
                "position_ids": np.arange(chunk.start, chunk.end, dtype=np.int64)[None],
                "head_rows": np.arange(len(chunk.token_ids), dtype=np.int64)[-max(chunk.logit_count, 1) :],
            }
            for name in self._inputs:
                binding.bind_cpu_input(name, feeds[name])
            self._rotary.bind(binding, chunk.is_long)
            binding.bind_output(output)
            for tensor, past in zip(self._signature.pasts, pasts, strict=True):
                binding.bind_ortvalue_input(tensor.input_name, past)
                binding.bind_output(tensor.output_name, *self._device)
            binding.synchronize_inputs()
            self._session.run_with_iobinding(binding)
            return list(binding.get_outputs())


def _one_row_each(chunk: Chunk) -> list[Chunk]:
    length = len(chunk.token_ids)
    spans = itertools.pairwise([0, *range(length - chunk.logit_count + 1, length + 1)])
    return [
        replace(chunk, start=chunk.start + a, token_ids=chunk.token_ids[a:b], logit_count=1) for a, b in spans
    ]
