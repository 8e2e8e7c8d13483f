from pathlib import Path

import click

from lastword.core.errors import ModelError
from lastword.modelfiles.layout import PRECISIONS, check_model_name


@click.command()
@click.argument("source")
@click.option(
    "--model-repository",
    required=True,
    envvar="LASTWORD_MODEL_REPOSITORY",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of models. It is made if need be.",
)
@click.option(
    "--name", help="The model's name. By default the last part of SOURCE or --adapter, in lower case."
)
@click.option("--version", type=click.IntRange(1, 10**17), help="By default the next one.")
@click.option("--revision", help="A branch, tag or commit on the hub.")
@click.option("--adapter", help="A PEFT LoRA adapter to merge into SOURCE: a hub id or a folder.")
@click.option("--adapter-revision", help="A branch, tag or commit of that adapter on the hub.")
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS, case_sensitive=False),
    help="Of the weights. By default int8 for a decoder that lastword builds, and fp16 for an encoder.",
)
@click.option("--rope-base", type=float, help="Replaces the base of the rotary embedding, rope_theta.")
@click.option(
    "--rope-scale",
    type=float,
    default=1.0,
    help="Makes the context this many times as long, by interpolating positions.",
)
def pull(
    source: str,
    model_repository: Path,
    name: str | None,
    version: int | None,
    revision: str | None,
    adapter: str | None,
    adapter_revision: str | None,
    precision: str | None,
    rope_base: float | None,
    rope_scale: float,
) -> None:
    """Build the next version of a model from SOURCE, a hub id or a folder of a model or an adapter."""
    from lastword.convert.pull import pull as build
    from lastword.convert.staging import exit_cleanly_on_signals

    exit_cleanly_on_signals()
    if name is None:
        name = "-".join(Path(adapter or source).resolve().name.lower().split())
    try:
        check_model_name(name)
        folder = build(
            source,
            model_repository / name,
            version=version,
            revision=revision,
            adapter=adapter,
            adapter_revision=adapter_revision,
            precision=precision,
            rope_base=rope_base,
            rope_scale=rope_scale,
        )
    except ModelError as error:
        raise click.ClickException(str(error)) from error
    click.echo(folder)
