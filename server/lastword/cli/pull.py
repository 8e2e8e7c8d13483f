from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from lastword.cli.own_repository import (
    default_name,
    named,
    nearest_name,
    one_build_at_a_time,
    own_repository,
    precision_option,
    repository_option,
    unclaimed_name,
)
from lastword.cli.terminal import note
from lastword.convert.sources.mistakes import NotFetched, check_source
from lastword.core.errors import ModelError
from lastword.modelfiles.layout import check_model_name, versions_in


@click.command()
@click.argument("source")
@repository_option
@click.option(
    "--name", help="The model's name. By default the last part of SOURCE or --adapter, in lower case."
)
@click.option(
    "--version",
    type=click.IntRange(1, 10**17),
    help="By default the next one, unless the newest is up to date.",
)
@click.option("--revision", help="A branch, tag or commit on the hub.")
@click.option("--adapter", help="A PEFT LoRA adapter to merge into SOURCE: a hub id or a folder.")
@click.option("--adapter-revision", help="A branch, tag or commit of that adapter on the hub.")
@precision_option
@click.option("--rope-base", type=float, help="Replaces the base of the rotary embedding, rope_theta.")
@click.option(
    "--rope-scale",
    type=float,
    default=1.0,
    help="Makes the context this many times as long, by interpolating positions.",
)
@click.option(
    "--check-memory/--no-check-memory",
    default=None,
    help="Refuse a model that this machine could not run. By default on for your own repository.",
)
def pull(
    source: str,
    model_repository: Path | None,
    name: str | None,
    version: int | None,
    check_memory: bool | None,
    **options: Any,
) -> None:
    """Build the next version of a model from SOURCE, a hub id or a folder of a model or an adapter."""
    from lastword.convert.pull import pull as build
    from lastword.convert.staging import exit_cleanly_on_signals

    exit_cleanly_on_signals()
    root, is_own = model_repository or own_repository(), model_repository is None
    known_as = options["adapter"] or source
    options["check_memory"] = is_own if check_memory is None else check_memory
    try:
        check_source(source)
        with one_build_at_a_time(root, known_as) if is_own else nullcontext():
            if name is None:
                name = unclaimed_name(root, known_as) if is_own else default_name(known_as)
            check_model_name(name)
            before = versions_in(root / name)
            folder = build(source, root / name, version=version, reuse=version is None, **options)
    except NotFetched as error:
        origins = [each.origin for each in named(root, source)]  # as when a name from `ls` is to be updated
        near = origins[-1] if origins else nearest_name(root, source)
        raise click.ClickException(
            f"{error}{f'. Did you mean {near}?' if near and near != source else ''}"
        ) from error
    except ModelError as error:
        raise click.ClickException(str(error)) from error
    except OSError as error:
        raise click.ClickException(f"cannot read {error.filename}: {error.strerror}") from error
    if int(folder.name) in before:
        note(f"Up to date: {name}:{folder.name}. To build another all the same, give --version.")
    click.echo(folder)
