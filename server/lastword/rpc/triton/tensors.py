"""The tensors that models take and give, and their layout on the wire."""

import math
import struct
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from lastword.core import limits
from lastword.core.errors import invalid, quoted
from lastword.rpc.triton import protocol_pb2 as triton

_LENGTH = struct.Struct("<I")
_DIMENSIONS = 8
_ENTRIES = 256  # far more than there are names for

_Input = triton.ModelInferRequest.InferInputTensor


@dataclass(frozen=True)
class Tensor:
    name: str
    datatype: str
    shape: tuple[int, ...] = (1,)
    """-1 stands for any size."""
    is_optional: bool = False


PROMPT = Tensor("text_input", "BYTES")
STREAM = Tensor("stream", "BOOL", is_optional=True)
SAMPLING = Tensor("sampling_parameters", "BYTES", is_optional=True)
EXCLUDE_INPUT = Tensor("exclude_input_in_output", "BOOL", is_optional=True)
TEXTS = Tensor("text_input", "BYTES", (-1,))
TEXT_PAIRS = Tensor("text_pair", "BYTES", (-1,), is_optional=True)
EMBEDDING_REQUEST = Tensor("embedding_request", "BYTES", is_optional=True)

TEXT_OUTPUT = Tensor("text_output", "BYTES")
FINISH_REASON = Tensor("finish_reason", "BYTES")
CUMULATIVE_LOGPROB = Tensor("cumulative_logprob", "FP32")
LOGPROBS = Tensor("logprobs", "BYTES")
NUM_INPUT_TOKENS = Tensor("num_input_tokens", "UINT32")
NUM_OUTPUT_TOKENS = Tensor("num_output_tokens", "UINT32")
EMBEDDING = Tensor("embedding", "FP32", (-1, -1))
SPARSE_EMBEDDING = Tensor("sparse_embedding", "BYTES", (-1,))
SCORES = Tensor("scores", "FP32", (-1, -1))
SPANS = Tensor("spans", "BYTES", (-1,))

_COUNTS = (NUM_INPUT_TOKENS, NUM_OUTPUT_TOKENS)
_SWITCHES = {
    output: Tensor(f"return_{output.name}", "BOOL", is_optional=True)
    for output in (FINISH_REASON, CUMULATIVE_LOGPROB, LOGPROBS, *_COUNTS)
}
"""For each output that must be asked for, the input that does so."""

GENERATE_INPUTS = (PROMPT, STREAM, SAMPLING, EXCLUDE_INPUT, *_SWITCHES.values())
GENERATE_OUTPUTS = (TEXT_OUTPUT, *_SWITCHES)
EMBED_INPUTS = (TEXTS, EMBEDDING_REQUEST, *(_SWITCHES[output] for output in _COUNTS))
EMBED_OUTPUTS = (EMBEDDING, TEXT_OUTPUT, *_COUNTS)
SPARSE_INPUTS = tuple(each for each in EMBED_INPUTS if each is not EMBEDDING_REQUEST)
SPARSE_OUTPUTS = (SPARSE_EMBEDDING, *_COUNTS)
CLASSIFY_INPUTS = (TEXTS, TEXT_PAIRS)
# vLLM's backend has one signature for both jobs, and passes over the inputs that embedding does not need.
EMBEDDING_REQUEST_INPUTS = (EMBEDDING_REQUEST, *(replace(each, is_optional=True) for each in GENERATE_INPUTS))


class Inputs:
    """A request's inputs, checked against those that its model takes."""

    def __init__(self, request: triton.ModelInferRequest, taken: Sequence[Tensor]) -> None:
        raws = request.raw_input_contents
        if raws and len(raws) != len(request.inputs):
            raise invalid(
                "raw_input_contents",
                f"has {len(raws)} entries for {len(request.inputs)} inputs: send one for each, or none",
            )
        self._elements: dict[Tensor, list[bytes]] = {}
        for index, given in enumerate(request.inputs):
            tensor = _named("inputs", given.name, taken)
            if tensor in self._elements:
                raise invalid(tensor.name, "is given twice")
            self._elements[tensor] = _elements(tensor, given, raws[index] if raws else None)
        for tensor in taken:
            if not tensor.is_optional and tensor not in self._elements:
                raise invalid(tensor.name, "is missing from the inputs")

    def flag(self, tensor: Tensor, default: bool) -> bool:
        return self._elements[tensor] != [b"\0"] if tensor in self._elements else default

    def asks_for(self, output: Tensor, default: bool = False) -> bool:
        return output not in _SWITCHES or self.flag(_SWITCHES[output], default)

    def text(self, tensor: Tensor) -> str:
        return "".join(self.texts(tensor))

    def texts(self, tensor: Tensor) -> list[str]:
        try:
            return [element.decode() for element in self._elements.get(tensor, ())]
        except UnicodeDecodeError:
            raise invalid(tensor.name, "must be UTF-8") from None


def check_counts(request: triton.ModelInferRequest) -> None:
    for field in ("inputs", "outputs", "parameters"):
        limits.check_count(field, getattr(request, field), _ENTRIES)
    tensors: list[_Input | triton.ModelInferRequest.InferRequestedOutputTensor] = [
        *request.inputs,
        *request.outputs,
    ]
    for tensor in tensors:
        limits.check_count("parameters", tensor.parameters, _ENTRIES)


def wanted_outputs(
    request: triton.ModelInferRequest, offered: Sequence[Tensor], parameters: Collection[str] = ()
) -> list[Tensor]:
    for output in request.outputs:
        unknown = (name for name in output.parameters if name not in parameters)
        check_no_parameters(_named("outputs", output.name, offered).name, unknown)
    names = dict.fromkeys(output.name for output in request.outputs)
    return [_named("outputs", name, offered) for name in names] or list(offered)


def check_no_parameters(field: str, names: Iterable[str]) -> None:
    if name := min(names, default=None):
        raise invalid(field, f"has the parameter {quoted(name)}, which lastword lacks: leave it out")


def packed(text: str) -> bytes:
    """An element of BYTES."""
    encoded = text.encode()
    return _LENGTH.pack(len(encoded)) + encoded


def add_value(response: triton.ModelInferResponse, tensor: Tensor, value: str | float) -> None:
    if isinstance(value, str):
        raw = packed(value)
    else:
        raw = struct.pack("<f" if tensor.datatype == "FP32" else "<I", value)
    add_output(response, tensor, [1], raw)


def add_output(response: triton.ModelInferResponse, tensor: Tensor, shape: list[int], raw: bytes) -> None:
    """Always raw, since tritonclient reads nothing else."""
    response.outputs.add(name=tensor.name, datatype=tensor.datatype, shape=shape)
    response.raw_output_contents.append(raw)


def _named(field: str, name: str, known: Collection[Tensor]) -> Tensor:
    for tensor in known:
        if tensor.name == name:
            return tensor
    raise invalid(field, f"may name only {', '.join(tensor.name for tensor in known)}, not {quoted(name)}")


def _elements(tensor: Tensor, given: _Input, raw: bytes | None) -> list[bytes]:
    check_no_parameters(tensor.name, given.parameters)
    if given.datatype != tensor.datatype:
        raise invalid(tensor.name, f"must have the datatype {tensor.datatype}, not {quoted(given.datatype)}")
    count, is_flag = _count(tensor, given.shape), tensor.datatype == "BOOL"
    if raw is None:
        field = "bool_contents" if is_flag else "bytes_contents"
        listed = getattr(given.contents, field)
        if len(listed) != count:
            raise invalid(tensor.name, f"has {count} elements by its shape, but {len(listed)} in {field}")
        return [bytes(listed)] if is_flag else list(listed)
    if given.contents.ByteSize():
        raise invalid(tensor.name, "has both contents and raw_input_contents: send only one")
    if is_flag and len(raw) != 1:
        raise invalid(tensor.name, f"must be one byte, not {len(raw):,}")
    return [raw] if is_flag else _split(tensor, raw, count)


def _count(tensor: Tensor, shape: Sequence[int]) -> int:
    if len(shape) > _DIMENSIONS or min(shape, default=0) < 0:
        raise invalid(tensor.name, f"must have a shape of at most {_DIMENSIONS} sizes, none negative")
    count, most = math.prod(shape), limits.TEXTS if -1 in tensor.shape else 1
    if not 1 <= count <= most:
        allowed = "one element" if most == 1 else f"1 to {most:,} elements"
        raise invalid(tensor.name, f"must have {allowed}, but its shape is {list(shape)}")
    return count


def _split(tensor: Tensor, raw: bytes, count: int) -> list[bytes]:
    elements: list[bytes] = []
    end = 0
    while len(elements) < count and end + _LENGTH.size <= len(raw):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        elements.append(raw[start:end])
    if len(elements) != count or end != len(raw):
        raise invalid(
            tensor.name, f"must hold exactly {count} elements, each after its length in 4 little-endian bytes"
        )
    return elements
