"""What the services know of a loaded version of a model, for one of its tasks."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lastword.core.lru import Lru
from lastword.core.requests import Sampling, Task
from lastword.engine.embed.encoder import Floats
from lastword.images.processor import ImageProcessor
from lastword.text.calls.fallback import FALLBACK
from lastword.text.calls.format import Tools
from lastword.text.calls.prompts import ToolPrompts
from lastword.text.calls.thought import THINK
from lastword.text.chat_template import ChatTemplate
from lastword.text.embedding_inputs import EmbeddingInputs
from lastword.text.grammar.constraint import ConstraintCompiler
from lastword.text.grammar.vocabulary import Vocabulary
from lastword.text.infill import Infill, find_infill
from lastword.text.tokenizer import Tokenizer

_SCHEMA_BYTES = 16 << 20


def _parsed_size(value: object) -> int:
    """About, for real schemas."""
    return 8 * len(json.dumps(value))


@dataclass(frozen=True)
class Capacity:
    max_running: int = 32
    max_queued: int = 256
    max_queue_seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    version: int
    task: Task
    fingerprint: str
    capacity: Capacity
    tokenizer: Tokenizer
    vocabulary: int
    context_length: int

    provider: str
    gpu: int | None = None
    weight_bytes: int
    kernels: str = "plain"
    reproducible: bool = False

    @functools.cached_property
    def parsed_schemas(self) -> Lru[dict[str, Any]]:
        """An agent sends the same tools at every turn."""
        return Lru(_SCHEMA_BYTES, _parsed_size)


@dataclass(frozen=True, kw_only=True)
class Generator(Model):
    task: Task = Task.GENERATE
    chat_template: ChatTemplate | None
    eos_ids: frozenset[int]
    default_sampling: Sampling
    default_max_tokens: int
    default_max_tokens_with_tools: int | None = None
    """None where the model has a limit of its own, which then holds for all requests."""
    default_min_tokens: int = 0
    default_stop: tuple[str, ...] = ()
    suppressed_ids: frozenset[int] = frozenset()
    """Never drawn. Like every id here, they must be in the vocabulary."""
    suppressed_first_ids: frozenset[int] = frozenset()
    """Never drawn as an answer's first token."""
    cache_bytes_per_token: int
    cache_token_capacity: int
    image_processor: ImageProcessor | None = None
    """None for a model that cannot see."""

    @functools.cached_property
    def infill(self) -> Infill | None:
        """None for a model that cannot fill in the middle."""
        return find_infill(self.tokenizer)

    @functools.cached_property
    def control_ids(self) -> frozenset[int]:
        return frozenset(filter(self.tokenizer.is_control, range(self.vocabulary)))

    @functools.cached_property
    def tool_prompts(self) -> ToolPrompts | None:
        return ToolPrompts(self.chat_template) if self.chat_template else None

    @functools.cached_property
    def enforced_schemas(self) -> Lru[Tools]:
        return Lru(_SCHEMA_BYTES, _parsed_size)

    @functools.cached_property
    def read_vocabulary(self) -> Callable[[], Vocabulary]:
        tags = self.tool_prompts.tags if self.tool_prompts else (*FALLBACK.tags, THINK.tag, THINK.closing)
        return functools.cache(
            functools.partial(Vocabulary, self.tokenizer, self.vocabulary, self.eos_ids, tags)
        )

    @functools.cached_property
    def constraints(self) -> ConstraintCompiler:
        return ConstraintCompiler(self.read_vocabulary)


@dataclass(frozen=True, kw_only=True)
class Embedder(Model):
    """A reranker and a classifier are too, with other heads."""

    inputs: EmbeddingInputs
    dimensions: int
    normalize: bool
    score_activation: Callable[[Floats], Floats] = lambda logits: logits
    """From a cross-encoder's logits [documents] to its scores."""
    pooling: str = ""
    is_sparse: bool = False
    labels: tuple[str, ...] = ()
    label_activation: Callable[[Floats], Floats] = lambda logits: logits
    """From a text's logits [labels] to its scores."""
    gives_spans: bool = False
