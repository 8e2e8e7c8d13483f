"""Runs an encoder's graph, ours or anyone's and with any head, on texts of any lengths."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import NDArray

from lastword.core.errors import ModelError, first_line
from lastword.engine.embed.encoder import Floats, Ids
from lastword.kernels import Kernels
from lastword.modelfiles.encoder_output import EncoderOutput
from lastword.runtime.lowering import lower_encoder
from lastword.runtime.lowering.encoders import pads_activations, unpad_output
from lastword.runtime.lowering.weights import matrix_of, pack_all
from lastword.runtime.pausing import run_with_pauses, run_without_pauses
from lastword.runtime.session import open_session
from lastword.runtime.stored_graph import read_graph, weight_bytes

_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_OUTPUTS = {
    "last_hidden_state": [EncoderOutput.STATES],
    "token_embeddings": [EncoderOutput.STATES],
    "logits": [EncoderOutput.TEXT_LOGITS, EncoderOutput.TOKEN_LOGITS],
    "max_logits": [EncoderOutput.VOCABULARY_LOGITS],
}

# Each run reads all the weights, which takes as long as computing this many tokens.
_PADDING_WORTH_A_RUN = 24
# A graph that picks out the real tokens pays for padding in attention alone.
_PADDING_WORTH_A_PACKED_RUN = 192
# On our operators, only the ids and the mask are padded.
_PADDING_WORTH_A_LOWERED_RUN = 1 << 16

# A longer text pauses, after about the work that so many tokens are for a model of BERT's size.
_CHUNK_TOKENS = 256
_CHUNK_CPU_SECONDS = 0.4


class GraphEncoder:
    def __init__(self, path: Path, *, kernels: Kernels | None = None, **session_options: Any) -> None:
        """`kernels` are for the CPU only."""
        model = read_graph(path)
        output = _keep_one_output(model.graph)
        self._input_types = _input_types(model.graph)
        self._max_padding = _max_padding(model)
        self.weight_bytes = weight_bytes(model)

        self.kernels, self._gives_packed = "plain", False
        self._packed: dict[str, NDArray[np.uint8]] = {}
        self.chunk_tokens = None if session_options.get("device") == "cuda" else _CHUNK_TOKENS
        self._operators: Kernels | None = None
        if kernels and _suits_our_operators(model):
            self._gives_packed = unpad_output(model.graph)
            self.kernels, self._packed = kernels.instruction_set, pack_all(lower_encoder(model, kernels))
            if not pads_activations(model.graph):
                self._max_padding = _PADDING_WORTH_A_LOWERED_RUN
            session_options["library"] = kernels.library
            self._operators = kernels
            self._chunk_seconds = _CHUNK_CPU_SECONDS / session_options["threads"]
        self._session = open_session(model, path.parent, **session_options)
        self.output, self.width = self._measure(output)

    def run(self, texts: Ids) -> list[Floats]:
        return self.run_pairs(texts, [()] * len(texts))

    def run_pairs(self, texts: Ids, type_ids: Ids, options: ort.RunOptions | None = None) -> list[Floats]:
        """Gives [tokens, width] for each text, or [1, width] where the output is not for each token."""
        states: dict[int, Floats] = {}
        for batch in _batches([len(text) for text in texts], self._max_padding):
            rows = self._run_padded([texts[i] for i in batch], [type_ids[i] for i in batch], options)
            for index, row in zip(batch, rows, strict=True):
                states[index] = row[: len(texts[index])] if self.output.is_per_token else row[None]
        return [states[index] for index in range(len(texts))]

    def run_with_pauses(self, text: Sequence[int], type_ids: Sequence[int]) -> Iterator[Floats | None]:
        def run(options: ort.RunOptions | None = None) -> Floats:
            return self.run_pairs([text], [type_ids], options)[0]

        if self._operators:
            return run_with_pauses(run, self._operators, self._chunk_seconds)
        return run_without_pauses(run)

    def _run_padded(self, texts: Ids, type_ids: Ids, options: ort.RunOptions | None = None) -> list[Floats]:
        lengths = np.array([len(text) for text in texts])
        positions = np.arange(lengths.max())
        inputs = {
            "input_ids": _padded(texts, len(positions)),
            "attention_mask": positions < lengths[:, None],
            "token_type_ids": _padded(type_ids, len(positions)),
            "position_ids": np.tile(positions, (len(texts), 1)),
        }
        feed = {name: inputs[name].astype(dtype) for name, dtype in self._input_types.items()}
        result = np.asarray(self._session.run(None, feed | self._packed, options)[0], np.float32)
        return np.split(result, np.cumsum(lengths[:-1])) if self._gives_packed else list(result)

    def _measure(self, name: str) -> tuple[EncoderOutput, int]:
        """By a trial run, since exports often leave the shape symbolic."""
        try:
            shape = np.shape(self._run_padded([(0, 0, 0)], [()]))
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise ModelError(f"in a trial run the model failed: {first_line(error)}") from error
        for output in _OUTPUTS[name]:
            if shape[:-1] == ((1, 3) if output.is_per_token else (1,)):
                return output, int(shape[-1])
        raise ModelError(
            f"the graph's {name} is {list(shape)} for a text of 3 tokens: export it for "
            "feature-extraction, text-classification, token-classification or fill-mask"
        )


def _suits_our_operators(model: ir.Model) -> bool:
    """Only in the graphs that we build do we know that matmuls take [tokens, width]."""
    return model.producer_name == "lastword" and any(map(matrix_of, model.graph))


def _keep_one_output(graph: ir.Graph) -> str:
    outputs = {value.name: value for value in graph.outputs}
    name = next((name for name in _OUTPUTS if name in outputs), None)
    if name is None:
        raise ModelError(f"the graph is not an encoder: it needs one of the outputs {', '.join(_OUTPUTS)}")
    graph.outputs[:] = [outputs[name]]
    return name


def _input_types(graph: ir.Graph) -> dict[str, np.dtype[Any]]:
    types = {
        str(value.name): value.dtype.numpy()
        for value in graph.inputs
        if value.dtype is not None and not value.is_initializer()
    }
    if "input_ids" not in types:
        raise ModelError(
            f"the graph takes {', '.join(types) or 'nothing'} and no input_ids, so it is no text model: "
            "serve a language, embedding or text classification model"
        )
    if unknown := [name for name in types if name not in _INPUTS]:
        raise ModelError(f"the graph needs {unknown[0]}, and an encoder is given only {', '.join(_INPUTS)}")
    return types


def _max_padding(model: ir.Model) -> int | None:
    """The padding that one run may have in all. None if each text must run alone."""
    operators = {node.op_type for node in model.graph.all_nodes()}
    # Dynamic quantisation takes its scale from the whole batch, padding included.
    if any(operator.startswith("DynamicQuantize") for operator in operators):
        return None
    if any(value.shape and value.shape[0] == 1 for value in model.graph.inputs):
        return None
    if all(value.name != "attention_mask" for value in model.graph.inputs):
        return 0
    return _PADDING_WORTH_A_PACKED_RUN if "NonZero" in operators else _PADDING_WORTH_A_RUN


def _batches(lengths: Sequence[int], max_padding: int | None) -> Iterator[list[int]]:
    """Groups the indices of `lengths`, longest first."""
    batch: list[int] = []
    padding = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batch:
            padding += lengths[batch[0]] - lengths[index]
            if max_padding is None or padding > max_padding:
                yield batch
                batch, padding = [], 0
        batch.append(index)
    if batch:
        yield batch


def _padded(rows: Ids, length: int) -> NDArray[np.int64]:
    array = np.zeros((len(rows), length), np.int64)
    for index, row in enumerate(rows):
        array[index, : len(row)] = row
    return array
