"""What a back end is given, and what it must do."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import onnx_ir as ir

from lastword.engine.cache.layout import CacheLayout
from lastword.engine.generate.decoder import Decoder
from lastword.kernels import Kernels
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.devices import PROVIDERS
from lastword.runtime.hidden_states import DecoderEncoder
from lastword.runtime.paged_decoder import PagedDecoder
from lastword.runtime.plain_decoder import PlainDecoder
from lastword.runtime.rotary import ShortTables, fix_rotary_tables
from lastword.runtime.signature import Signature
from lastword.runtime.vision.tower import GraphTower


@dataclass(frozen=True)
class LoadedDecoder:
    decoder: Decoder
    signature: Signature
    kernels: str
    reproducible: bool = False
    can_speculate: bool = False
    """Whether the decoder can take back tokens that it has computed."""
    why_plain: str | None = None
    provider: str = PROVIDERS["cpu"]
    weight_bytes: int = 0
    """As packed or as stored. Stock kernels may keep more, such as fp16 weights that they widen."""
    short_length: int | None = None
    """With LongRoPE, the longest sequence that takes the short frequencies."""
    encoder: DecoderEncoder | None = None
    tower: GraphTower | None = None


@dataclass(frozen=True)
class Load:
    """`load_decoder`'s arguments."""

    path: Path
    budget: CacheBudget
    threads: int
    kernels: Kernels | None
    device: str
    device_id: int
    hidden_states: bool
    sees: bool
    read: Callable[[Path], ir.Model]

    @property
    def folder(self) -> Path:
        return self.path.parent

    def model(self) -> tuple[ir.Model, ShortTables]:
        model = self.read(self.path)
        return model, fix_rotary_tables(model, self.budget.context_length)

    def result(
        self,
        decoder: PagedDecoder[Any] | PlainDecoder,
        signature: Signature,
        short: ShortTables,
        **facts: Any,
    ) -> LoadedDecoder:
        return LoadedDecoder(
            decoder,
            signature,
            provider=PROVIDERS[self.device],
            can_speculate=decoder.cache.can_rewind,
            short_length=short.limit,
            encoder=DecoderEncoder(decoder) if self.hidden_states else None,
            **facts,
        )


class Backend(Protocol):
    def paged(self, load: Load) -> LoadedDecoder:
        """Raises CannotLower if the graph must run on the plain decoder."""

    def prepare_plain(self, model: ir.Model) -> None:
        """Changes what the device cannot run as it is stored."""

    def fit(self, load: Load, cache: CacheLayout, signature: Signature, weights: int) -> CacheLayout:
        """Makes a plain decoder's cache smaller, if it must be."""
