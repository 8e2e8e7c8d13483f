"""From a version folder to engines that have already run once. Slow, so never on the event loop."""

import functools
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lastword.core.endings import StopReason
from lastword.core.errors import ModelError
from lastword.core.events import Ended
from lastword.core.limits import MAX_TOKENS
from lastword.core.requests import EmbeddingRequest, Request, Text
from lastword.engine.embed.engine import EmbeddingEngine
from lastword.engine.embed.scheduler import EmbeddingLimits
from lastword.engine.generate.drafts import MAX_DRAFT_TOKENS
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from lastword.hosting.worker import AnyEngine
from lastword.kernels import Kernels
from lastword.kernels.sampling import CompiledSampling
from lastword.modelfiles.digests import Digests, HeadStart
from lastword.modelfiles.encoder_output import EncoderOutput
from lastword.modelfiles.generation import GenerationConfig, read_generation_config
from lastword.modelfiles.headless import is_headless
from lastword.modelfiles.model_config import check_causal, read_context_length
from lastword.repository.config import VersionConfig
from lastword.repository.draft_model import DraftModel, load_draft_model
from lastword.repository.embedding_settings import (
    EmbeddingOverrides,
    read_embedding_settings,
)
from lastword.repository.fingerprint import Fingerprinter
from lastword.repository.image_processor import processor_for
from lastword.repository.scan import StoredDraft
from lastword.requests.model import Generator, Model
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.devices import PROVIDERS, lacked_cudnn
from lastword.runtime.hidden_states import DecoderEncoder
from lastword.runtime.load import GraphFile, LoadedDecoder, load_decoder
from lastword.runtime.load_encoder import LoadedEncoder, load_encoder
from lastword.runtime.memory import return_freed_memory
from lastword.runtime.self_check import check_encoder, load_checked
from lastword.runtime.vision import tower_files
from lastword.text.chat_template import ChatTemplate, read_chat_template
from lastword.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_DEFAULT_MAX_TOKENS = 1024
_DEFAULT_MAX_TOKENS_WITH_TOOLS = 32768  # a call may hold a whole file, and Codex cannot ask for more
_GPU_EMBEDDING_TOKENS = 2048  # in a step, as for a prompt
_DRAFTER_FAULT = "%s goes on with an answer without one of its drafters, in which %s"

Loaded = tuple[Model, AnyEngine]


@dataclass(frozen=True)
class Hardware:
    device: str
    """For models that name none."""
    threads: int
    kernels: Kernels | None
    self_check: bool = True
    """Whether models on a GPU are compared with the CPU."""
    is_automatic: bool = False
    """Whether nobody asked for `device`."""

    def placement(self, config: VersionConfig) -> dict[str, Any]:
        return {"threads": self.threads, "device": config.device or self.device, "device_id": config.gpu}


def load_version(
    folder: Path,
    config: VersionConfig,
    hardware: Hardware,
    open_graph: Callable[[Path], GraphFile] = GraphFile,
    head_start: HeadStart | None = None,
    draft: StoredDraft | None = None,
) -> list[Loaded]:
    """Gives a model and an engine for each task that the version can do."""
    graph = open_graph(folder / config.graph_file)
    if draft and (not graph.is_decoder or is_headless(folder)):
        raise ModelError("draft_model is of no use to an encoder, which generates no text: remove it")
    assembler = _VersionAssembler(folder, graph, config, hardware, head_start)
    try:
        loaded = assembler.decoder(draft, open_graph) if graph.is_decoder else assembler.encoder()
    except ModelError as error:
        if not lacked_cudnn(error):
            raise
        if config.device or not hardware.is_automatic:
            raise ModelError("on CUDA its graph needs cuDNN: install lastword[cuda]") from error
        log.warning("%s runs on the CPU, since on CUDA it needs cuDNN", folder.parent.name)
        return load_version(folder, config, replace(hardware, device="cpu"), open_graph, draft=draft)
    return_freed_memory()
    return loaded


class _VersionAssembler:
    def __init__(
        self,
        folder: Path,
        graph: GraphFile,
        config: VersionConfig,
        hardware: Hardware,
        head_start: HeadStart | None,
    ) -> None:
        self._folder = folder
        self._graph = graph
        self._tower_files = tower_files(folder)
        files = [*graph.files, *self._tower_files]
        self._fingerprinter = Fingerprinter(folder, files, config, Digests(folder, files, head_start))
        self._config = config
        self._embeds = bool(config.pooling) or (graph.is_decoder and is_headless(folder))
        self._kernels = hardware.kernels
        self._hardware = hardware
        self._placement = hardware.placement(config)
        self._device = self._placement["device"]
        self._is_checked = hardware.self_check and self._device == "cuda"
        self._identity: dict[str, Any] = {
            "name": folder.parent.name,
            "version": int(folder.name),
            "capacity": config.capacity,
            "provider": PROVIDERS[self._device],
            "gpu": config.gpu if self._device == "cuda" else None,
            "fingerprint": "",
        }

    def decoder(
        self, stored_draft: StoredDraft | None, open_graph: Callable[[Path], GraphFile]
    ) -> list[Loaded]:
        folder, config = self._folder, self._config
        check_causal(folder)
        budget = CacheBudget(read_context_length(folder, config.context_length), config.kv_cache_megabytes)
        generation = read_generation_config(folder, budget.context_length)
        if generation.unused:
            log.warning("%s: lastword does not use %s", generation.origin, ", ".join(generation.unused))
        tokenizer = Tokenizer(folder / "tokenizer.json")
        chat_template = read_chat_template(folder, tokenizer)
        draft = None
        if stored_draft:  # first, since it is quick to load and so to refuse
            placement = self._hardware.placement(stored_draft.config)
            draft = load_draft_model(stored_draft, tokenizer, open_graph, kernels=self._kernels, **placement)
        loaded = self._load_decoder(budget, tokenizer)
        if self._tower_files and not loaded.tower:
            log.warning("%s takes no images, which need the CPU and the C operators", folder.parent.name)
        if loaded.why_plain:
            log.warning(
                "%s is on the slow path, the plain decoder, because %s", folder.parent.name, loaded.why_plain
            )

        context_length = self._usable_context(budget.context_length, loaded)
        facts = {"weight_bytes": loaded.weight_bytes, "kernels": loaded.kernels}
        if loaded.encoder and is_headless(folder):
            return self._identified(
                self._embedders(loaded.encoder, config.context_length, context_length, **facts)
            )
        model = self._generator(loaded, generation, tokenizer, chat_template, context_length)
        engine = self._engine(loaded, model, draft)
        if loaded.encoder is None:
            return [(model, engine)]
        [(embedder, embedding_engine)] = self._embedders(loaded.encoder, context_length, None, **facts)
        return [(model, engine), (replace(embedder, fingerprint=model.fingerprint), embedding_engine)]

    def encoder(self) -> list[Loaded]:
        load = functools.partial(load_encoder, self._graph.path, kernels=self._kernels, **self._placement)
        encoder = load()
        facts = {"weight_bytes": encoder.weight_bytes, "kernels": encoder.kernels}
        loaded = self._embedders(encoder, self._config.context_length, None, **facts)
        if self._is_checked:
            model, _ = loaded[0]
            check_encoder(
                self._graph.path, model.tokenizer, model.context_length, encoder, load(device="cpu")
            )
        return self._identified(loaded)

    def _identified(self, loaded: list[Loaded]) -> list[Loaded]:
        fingerprint = self._fingerprinter.identified(loaded[0][0]).fingerprint
        return [(replace(model, fingerprint=fingerprint), engine) for model, engine in loaded]

    def _load_decoder(self, budget: CacheBudget, tokenizer: Tokenizer) -> LoadedDecoder:
        options = {"kernels": self._kernels, "hidden_states": self._embeds, **self._placement}
        if not self._is_checked:
            return self._graph.load_decoder(budget, sees=bool(self._tower_files), **options)
        on_gpu = functools.partial(load_decoder, self._graph.path, **options)
        on_cpu = functools.partial(on_gpu, device="cpu")
        return load_checked(self._graph.path, budget, tokenizer, on_gpu, on_cpu)

    def _engine(self, loaded: LoadedDecoder, model: Generator, draft: DraftModel | None) -> Engine:
        draft_tokens = MAX_DRAFT_TOKENS if self._config.speculation and loaded.can_speculate else 0
        engine = Engine(
            loaded.decoder,
            model.tokenizer.token_bytes,
            Limits(model.context_length, model.capacity.max_running, draft_tokens, loaded.short_length),
            CompiledSampling(self._kernels) if self._kernels else None,
            tower=loaded.tower,
            drafters=[draft.drafter_for(loaded, model.name)] if draft else [],
            on_drafter_fault=functools.partial(log.warning, _DRAFTER_FAULT, model.name),
        )
        _warm_up(engine, Request(prompt=(0,), max_tokens=2))
        return engine

    def _generator(
        self,
        loaded: LoadedDecoder,
        generation: GenerationConfig,
        tokenizer: Tokenizer,
        chat_template: ChatTemplate | None,
        context_length: int,
    ) -> Generator:
        vocabulary = loaded.signature.vocabulary

        def known(token_ids: Iterable[int | None]) -> frozenset[int]:
            return frozenset(each for each in token_ids if each is not None and 0 <= each < vocabulary)

        eos_ids = known([*generation.eos_ids, tokenizer.eos_id])
        max_tokens = self._config.default_max_tokens or generation.max_tokens
        images = processor_for(loaded.tower, self._folder, tokenizer) if loaded.tower else None
        if images and self._config.max_image_tokens:
            images.limit_tokens(self._config.max_image_tokens)
        model = Generator(
            **self._identity,
            weight_bytes=loaded.weight_bytes,
            kernels=loaded.kernels,
            reproducible=loaded.reproducible,
            tokenizer=tokenizer,
            vocabulary=vocabulary,
            context_length=context_length,
            chat_template=chat_template,
            eos_ids=eos_ids,
            default_sampling=generation.sampling,
            default_max_tokens=min(max_tokens or _DEFAULT_MAX_TOKENS, MAX_TOKENS),
            default_max_tokens_with_tools=None if max_tokens else _DEFAULT_MAX_TOKENS_WITH_TOOLS,
            default_min_tokens=generation.min_tokens,
            default_stop=generation.stop,
            suppressed_ids=known(generation.suppressed_ids),
            suppressed_first_ids=known(generation.suppressed_first_ids),
            cache_bytes_per_token=loaded.signature.cache_bytes_per_token,
            cache_token_capacity=loaded.decoder.cache.token_capacity,
            image_processor=images,
        )
        return self._fingerprinter.identified(model, short_length=loaded.short_length)

    def _embedders(
        self,
        encoder: LoadedEncoder | DecoderEncoder,
        context_length: int | None,
        ceiling: int | None,
        **facts: Any,
    ) -> list[Loaded]:
        """One for each task that its head serves."""
        config = self._config
        overrides = EmbeddingOverrides(config.pooling, dict(config.prompts), context_length, ceiling)
        output = EncoderOutput.STATES if isinstance(encoder, DecoderEncoder) else encoder.output
        settings = read_embedding_settings(self._folder, overrides, width=encoder.width, output=output)
        limits = EmbeddingLimits.for_width(settings.hidden_size, config.max_batch_size)
        if self._device == "cuda":
            limits = replace(limits, step_tokens=_GPU_EMBEDDING_TOKENS)
        loaded: list[Loaded] = [
            (
                settings.model(task=task, **self._identity, **facts),
                EmbeddingEngine(encoder, settings.head, limits),
            )
            for task in settings.tasks
        ]
        _warm_up(loaded[0][1], EmbeddingRequest((Text((0, 0)),)))
        return loaded

    def _usable_context(self, wanted: int, loaded: LoadedDecoder) -> int:
        wanted = min(wanted, loaded.signature.positions or wanted)
        if (capacity := loaded.decoder.cache.longest(wanted)) < wanted:
            name = self._folder.parent.name
            log.warning(
                "%s has a context of only %d tokens, all that kv_cache_megabytes holds", name, capacity
            )
        return capacity


def _warm_up(engine: AnyEngine, request: object) -> None:
    """A graph that loads but cannot run must fail here, and not in a caller's stream."""
    engine.add(request)
    while not engine.is_idle:
        plan, _ = engine.plan()
        for event in engine.run(plan):
            if isinstance(event, Ended) and event.ending.reason is StopReason.ERROR:
                raise ModelError(f"in a trial run {event.ending.error}")
