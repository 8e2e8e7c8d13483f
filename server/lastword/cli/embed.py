import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import click
import grpc

from lastword.cli.connection import Connection, with_connection
from lastword.cli.text_files import FORMATS, Item, read_items
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub

_TEXTS_PER_CALL = 1024
_BYTES_PER_CALL = 4 << 20


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--model", default="", show_default=False, help="Needed if the server has several that embed.")
@click.option("--format", "file_format", type=click.Choice(FORMATS), default="auto", help="Of FILE.")
@click.option("--field", default="text", help="The key or the column that holds the text.")
@click.option("--prompt-name", help="One of the model's prompts, such as query.")
@click.option(
    "--dimensions", type=click.IntRange(1, 2**31 - 1), metavar="INTEGER", help="Keep only the first values."
)
@click.option("--normalize/--no-normalize", default=None, help="By default as the model declares.")
@click.option("--sparse", is_flag=True, help="For a SPLADE model. Also writes each value's token id.")
@click.option("--truncate", is_flag=True, help="Cut texts that are too long for the model.")
@with_connection
def embed(server: Connection, file: BinaryIO, file_format: str, field: str, **options: Any) -> None:
    """Embed each line of FILE or standard input, or each record of JSON or CSV. Writes JSON Lines."""
    from tqdm import tqdm

    items = read_items(file.name, file.read(), file_format, field)
    if not items:
        raise click.ClickException(f"{file.name} holds no text")
    request = pb.EmbedRequest(**options)
    with tqdm(total=len(items), unit="text", disable=None) as progress:
        for batch in _batches(items):
            for embedding in _embed(server, request, batch):
                cut = {"truncated": True} if embedding.truncated else {}
                # Nine digits give a float32 back exactly.
                values = [float(f"{value:.9g}") for value in embedding.values]
                ids = {"token_ids": list(embedding.token_ids)} if request.sparse else {}
                print(json.dumps(batch[embedding.index].labels | cut | ids | {"embedding": values}))
                progress.update()
    count = f"{len(items):,} text{'s' * (len(items) != 1)}"
    click.secho(f"[{count}, fingerprint {request.fingerprint}]", dim=True, err=True)


def _batches(items: Sequence[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    size = 0
    for item in items:
        if len(batch) == _TEXTS_PER_CALL or size > _BYTES_PER_CALL:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += len(item.text.encode())
    yield batch


def _embed(server: Connection, request: pb.EmbedRequest, batch: Sequence[Item]) -> Iterator[pb.Embedding]:
    """Leaves the model's fingerprint in `request`, so that a rollout cannot mix two vector spaces."""
    request.texts[:] = [item.text for item in batch]
    try:
        for response in InferenceServiceStub(server.channel).Embed(request, metadata=server.metadata):
            yield from response.batch.embeddings
    except grpc.RpcError as error:
        message = re.sub(r"set (truncate|sparse)", r"give --\1", server.explain(error))
        message = message.replace("leave out sparse", "leave out --sparse")
        raise click.ClickException(
            re.sub(r"^texts\[(\d+)\]", lambda found: batch[int(found[1])].place, message)
        ) from error
    request.fingerprint = response.done.fingerprint
