import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

SERVICES = [
    "grpc.health.v1.Health",
    "inference.GRPCInferenceService",
    "lastword.v1.InferenceService",
    "lastword.v1.ModelService",
]


def test_health_knows_liveness_the_services_and_each_model(real):
    listed = real.health.List(health_pb2.HealthListRequest()).statuses
    assert set(listed) == {"", "liveness", "smollm", *SERVICES}
    assert {real.status(name) for name in listed} == {"SERVING"}
    with pytest.raises(grpc.RpcError) as caught:
        real.status("nope")
    assert caught.value.code() is grpc.StatusCode.NOT_FOUND
    watch = real.health.Watch(health_pb2.HealthCheckRequest(service="nope"))
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVICE_UNKNOWN


def reflect(server, version="v1", **question):
    ask = server.channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        reflection_pb2.ServerReflectionRequest.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )
    [reply] = ask(iter([reflection_pb2.ServerReflectionRequest(**question)]))
    return reply


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_every_service_and_method_that_it_lists(real, version):
    names = [
        service.name for service in reflect(real, version, list_services="").list_services_response.service
    ]
    assert set(names) > set(SERVICES)
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(real.channel))
    for service in map(pool.FindServiceByName, names):
        assert service.methods
        for method in service.methods:
            found = reflect(real, version, file_containing_symbol=method.full_name).file_descriptor_response
            file = descriptor_pb2.FileDescriptorProto.FromString(found.file_descriptor_proto[0])
            assert file.name == service.file.name
            assert file.HasField("source_code_info") == file.name.startswith("lastword/")


@pytest.mark.parametrize(
    "question",
    [
        {},
        {"file_containing_symbol": ""},
        {"file_containing_symbol": "lastword.v1.InferenceService.Nope"},
        {"file_containing_symbol": "nope.Nope"},
        {"file_by_filename": "../nope.proto"},
        {"all_extension_numbers_of_type": "nope"},
    ],
)
def test_reflection_says_what_it_does_not_know(real, question):
    assert reflect(real, **question).error_response.error_code == grpc.StatusCode.NOT_FOUND.value[0]


def test_a_client_that_pings_during_a_quiet_call_is_not_dropped(scripted):
    """A stock server drops it at the third ping, however far apart they are, up to five minutes."""
    options = [("grpc.keepalive_time_ms", 1000), ("grpc.http2.max_pings_without_data", 0)]
    with scripted.connect(options=options) as client, pytest.raises(grpc.RpcError) as caught:
        list(client.health.Watch(health_pb2.HealthCheckRequest(), timeout=5.5))
    assert caught.value.code() is grpc.StatusCode.DEADLINE_EXCEEDED


def test_a_message_above_grpcs_default_limit_gets_our_own_refusal(scripted):
    assert scripted.refusal(model="model", prompt="x" * (9 << 20)).reason == "PROMPT_TOO_LONG"
