"""What `serve SOURCE...` does before it serves."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from lastword.app.options import Options
from lastword.cli.own_repository import Stored, own_repository, provide
from lastword.convert.staging import exit_cleanly_on_signals
from lastword.core.errors import ModelError
from lastword.modelfiles.layout import Selected, versions_in
from lastword.modelfiles.misplaced import check_repository


def with_sources(options: Options, sources: Sequence[str], precision: str | None) -> Options:
    """Builds those that are missing, and selects them all."""
    if options.model_repository:
        _check_is_repository(options.model_repository, may_be_new=bool(sources))
    if not sources:
        if precision:
            raise click.UsageError("--precision needs a SOURCE")
        return options
    exit_cleanly_on_signals()
    root = options.model_repository or own_repository()
    found = {source: provide(root, source, precision, offline=options.offline) for source in sources}
    selection = {
        name: _selected({source: each for source, each in found.items() if each.name == name}, precision)
        for name in {each.name for each in found.values()}
    }
    return replace(options, model_repository=root, selection=selection)


def _check_is_repository(root: Path, *, may_be_new: bool) -> None:
    if not (may_be_new or os.path.exists(root)):  # noqa: PTH110 (Path's own raises if it may not look)
        raise click.UsageError(
            f"the repository {root} does not exist: to serve a hub id, leave out --model-repository before it"
        )
    try:
        check_repository(root)
    except ModelError as error:
        raise click.ClickException(str(error)) from error


def _selected(found: dict[str, Stored], precision: str | None) -> Selected:
    """Of one model. Its config.pbtxt picks the versions, unless the command line has."""
    is_exact = precision or any(
        source.startswith(f"{each.name}:") or each.version != versions_in(each.folder.parent)[-1]
        for source, each in found.items()
    )
    hub_ids = [
        name
        for source, each in found.items()
        if each.origin and not each.origin.startswith("/")
        for name in (each.origin, source)
        if each.is_from(name) and name != each.name
    ]
    versions = sorted({each.version for each in found.values()}) if is_exact else []
    return Selected(tuple(versions), tuple(dict.fromkeys(hub_ids)))
