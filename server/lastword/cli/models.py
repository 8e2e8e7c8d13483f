import click

from lastword.cli.connection import Connection, with_connection
from lastword.cli.terminal import print_table
from lastword.v1 import models_pb2, models_pb2_grpc


@click.command()
@with_connection
def models(server: Connection) -> None:
    """List a running server's models."""
    stub = models_pb2_grpc.ModelServiceStub(server.channel)
    listed = stub.ListModels(models_pb2.ListModelsRequest(), metadata=server.metadata)
    print_table([("NAME", "STATE", "VERSIONS", "TASKS", "CONTEXT", "KERNELS", ""), *map(_row, listed.models)])


def _row(model: models_pb2.Model) -> tuple[str, ...]:
    state = models_pb2.ModelState.Name(model.state).removeprefix("MODEL_STATE_").lower()
    versions = ",".join(map(str, model.versions))
    tasks = ",".join(models_pb2.Task.Name(task).removeprefix("TASK_").lower() for task in model.tasks)
    return (
        model.name,
        state,
        versions,
        tasks,
        str(model.context_length or ""),
        model.kernels,
        model.state_reason,
    )
