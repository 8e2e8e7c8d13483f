"""Server reflection, so that grpcurl and ghz need no proto files.

The stock servicer cannot find a method, has no comments to give, and answers only to v1alpha, though v1 is
the same on the wire.
"""

import functools
from collections.abc import AsyncIterator, Iterable, Sequence
from importlib import resources

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest as Request
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionResponse as Response

from lastword.rpc.intake import Received
from lastword.rpc.status import Context

_ALPHA, _STABLE = "grpc.reflection.v1alpha", "grpc.reflection.v1"
_POOL = descriptor_pool.Default()


def add_reflection(server: grpc.aio.Server, services: Sequence[str]) -> None:
    _describe_stable_version()
    names = [f"{package}.ServerReflection" for package in (_STABLE, _ALPHA)]

    async def answer_all(requests: AsyncIterator[Received[Request]], context: Context) -> None:
        async for request, _ in requests:
            await context.write(_answer(request, [*services, *names]))

    handler = grpc.stream_stream_rpc_method_handler(
        answer_all, Request.FromString, Response.SerializeToString
    )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": handler}) for name in names]
    )


def _answer(request: Request, services: Sequence[str]) -> Response:
    reply = functools.partial(Response, valid_host=request.host, original_request=request)
    try:
        match request.WhichOneof("message_request"):
            case "list_services":
                return reply(list_services_response={"service": [{"name": name} for name in services]})
            case "file_by_filename":
                file = _POOL.FindFileByName(request.file_by_filename)
            case "file_containing_symbol":
                file = _file_containing(request.file_containing_symbol)
            case "all_extension_numbers_of_type":  # none of our messages can be extended
                name = _POOL.FindMessageTypeByName(request.all_extension_numbers_of_type).full_name
                return reply(all_extension_numbers_response={"base_type_name": name})
            case _:
                raise KeyError
    except KeyError:
        code, message = grpc.StatusCode.NOT_FOUND.value
        return reply(error_response={"error_code": code, "error_message": message})
    return reply(file_descriptor_response={"file_descriptor_proto": _with_imports(file).values()})


def _file_containing(symbol: str) -> FileDescriptor:
    file: FileDescriptor
    try:
        file = _POOL.FindFileContainingSymbol(symbol)
    except KeyError:
        file = _POOL.FindMethodByName(symbol).containing_service.file
    return file


def _with_imports(file: FileDescriptor) -> dict[str, bytes]:
    """The file itself comes first."""
    files = {file.name: _commented_files().get(file.name, file.serialized_pb)}
    for imported in file.dependencies:
        files |= _with_imports(imported)
    return files


@functools.cache
def _commented_files() -> dict[str, bytes]:
    """Stubs lose their protos' comments, so `make stubs` keeps them here."""
    stored = resources.files("lastword.rpc").joinpath("protos.binpb").read_bytes()
    files = descriptor_pb2.FileDescriptorSet.FromString(stored).file
    for file in files:
        _drop_json_names(file.message_type)
    return {file.name: file.SerializeToString() for file in files}


def _drop_json_names(messages: Iterable[descriptor_pb2.DescriptorProto]) -> None:
    """With protoc's, grpcurl would print `stopReason`, where the protos and the docs have `stop_reason`."""
    for message in messages:
        for field in message.field:
            field.ClearField("json_name")
        _drop_json_names(message.nested_type)


def _describe_stable_version() -> None:
    """Clients ask for the description of every service that is listed."""
    file = descriptor_pb2.FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    file.name, file.package = "grpc/reflection/v1/reflection.proto", _STABLE
    file.ClearField("options")
    for field in (field for message in file.message_type for field in message.field if field.type_name):
        field.type_name = field.type_name.replace(_ALPHA, _STABLE)
    for method in file.service[0].method:
        method.input_type = method.input_type.replace(_ALPHA, _STABLE)
        method.output_type = method.output_type.replace(_ALPHA, _STABLE)
    _POOL.Add(file)
