"""The flags of `lastword serve`; cli/serve.py describes each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lastword.modelfiles.layout import Selected


class StartupError(Exception):
    """The server cannot start. The message is one line that names the cause."""


@dataclass(frozen=True)
class Options:
    model_repository: Path | None
    cache_dir: Path
    offline: bool
    model_control_mode: str
    load_model: tuple[str, ...]
    load_on_demand: bool
    idle_unload_seconds: float | None
    repository_poll_secs: float
    strict_readiness: bool

    host: str
    grpc_port: int
    metrics_port: int
    http_port: int | None
    cors_origin: tuple[str, ...]
    max_connection_age: float | None

    device: str
    self_check: str
    threads: int | None
    cpus: str | None
    numa_node: int | None
    step_timeout_seconds: float
    drain_delay_seconds: float
    drain_seconds: float

    api_key: tuple[str, ...]
    api_key_file: Path | None
    admin_key_file: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None

    log_format: str

    selection: Mapping[str, Selected] = field(default_factory=dict)
    """The models of the SOURCEs, if any were given."""

    @property
    def root(self) -> Path:
        return self.model_repository or self.cache_dir / "model_repository"

    @property
    def startup_models(self) -> tuple[str, ...]:
        is_chosen = self.model_control_mode == "explicit" and (self.load_model or not self.selection)
        loads_all = not (is_chosen or self.load_on_demand)
        return ("*",) if loads_all else self.load_model
