"""What one long text costs ModernBERT over gRPC, in time and in memory."""

import itertools
import tempfile
import time
from pathlib import Path

import click

from benchmarks.embedding import MODELS, WORDS
from benchmarks.servers import Lastword
from lastword.convert.pull import pull
from lastword.system.cpus import default_threads
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub

LENGTHS = (1000, 2000, 4000, 8000)


def seconds_to_embed(server: Lastword, tokens: int) -> float:
    text = " ".join(itertools.islice(itertools.cycle(WORDS), tokens))
    request = pb.EmbedRequest(texts=[text], truncate=True, max_input_tokens=tokens)
    began = time.monotonic()
    replies = list(InferenceServiceStub(server.channel).Embed(request))
    if not any(reply.batch.embeddings for reply in replies):
        raise click.ClickException(f"no vector came for {tokens} tokens: {replies[-1]}")
    return time.monotonic() - began


@click.command(context_settings={"show_default": True})
@click.option("--tokens", "lengths", type=click.IntRange(3), multiple=True, default=LENGTHS)
@click.option("--precision", type=click.Choice(("fp16", "int8", "fp32")), default="fp16")
@click.option("--threads", type=click.IntRange(1), default=default_threads())
def main(lengths: list[int], precision: str, threads: int) -> None:
    """--tokens may be repeated."""
    click.echo("| Tokens | Seconds | Peak memory, MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as repository:
        pull(MODELS["modernbert"], Path(repository, "modernbert"), precision=precision)
        with Lastword(Path(repository), threads) as server:
            click.echo(f"| Idle | | {server.megabytes():.0f} |")
            for tokens in sorted(lengths):  # since the peak never falls
                seconds = seconds_to_embed(server, tokens)
                click.echo(f"| {tokens:,} | {seconds:.2f} | {server.megabytes('VmHWM'):.0f} |")


if __name__ == "__main__":
    main()
