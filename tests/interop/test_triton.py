"""Unmodified tritonclient. It has a venv of its own, since it registers the same descriptors as we do."""

import json
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from lastword.convert.pull import pull
from lastword.rpc.triton import protocol_pb2
from tests.interop.tools import run, tritonclient_python
from tests.support.encoders import MINILM
from tests.support.server import Server

PROMPT, TEXTS = "Once upon a time", ["An owl \N{OWL}", "The river runs to the sea."]
SETTINGS = {"temperature": "0.9", "top_p": 0.95, "seed": 7, "max_tokens": 24, "ignore_eos": True}

PRINT_DESCRIPTORS = """
from tritonclient.grpc import model_config_pb2, service_pb2
for module in (model_config_pb2, service_pb2):
    print(module.DESCRIPTOR.serialized_pb.hex())
"""


@pytest.fixture(scope="module")
def python():
    return tritonclient_python()


@pytest.fixture(scope="module")
def server(smollm_int8, tmp_path_factory):
    root = tmp_path_factory.mktemp("triton")
    (root / "smollm").symlink_to(smollm_int8.parent)
    pull(MINILM, root / "minilm")
    with Server("--model-repository", root, "--model-control-mode", "explicit") as server:
        yield server


@pytest.fixture(scope="module")
def seen(python, server):
    """What tritonclient saw. The models are then loaded again, to compare with."""
    script = Path(__file__).with_name("use_tritonclient.py")
    printed = run(python, script, json.dumps([server.address, PROMPT, SETTINGS, TEXTS]))
    for model in ("smollm", "minilm"):
        server.ask("LoadModel", model=model)
    return json.loads(printed)


def generated(server, seed, **fields):
    sampling = {"temperature": 0.9, "top_p": 0.95, "seed": seed}
    return server.generate(prompt=PROMPT, max_tokens=24, ignore_eos=True, sampling=sampling, **fields)


def on_the_wire(field):
    named_type, oneof = field.message_type or field.enum_type, field.containing_oneof
    return (
        field.number,
        field.type,
        field.is_repeated,
        named_type and named_type.full_name,
        oneof and oneof.name,
    )


def signature(method):
    types = method.input_type.full_name, method.output_type.full_name
    return *types, method.client_streaming, method.server_streaming


def test_every_name_number_and_type_is_tritons(python):
    theirs, ours = descriptor_pool.DescriptorPool(), protocol_pb2.DESCRIPTOR
    for line in run(python, "-c", PRINT_DESCRIPTORS).split():
        theirs.Add(descriptor_pb2.FileDescriptorProto.FromString(bytes.fromhex(line)))

    messages = list(ours.message_types_by_name.values())
    while messages:
        message = messages.pop()
        messages += message.nested_types
        fields = theirs.FindMessageTypeByName(message.full_name).fields_by_name
        for field in message.fields:
            assert on_the_wire(field) == on_the_wire(fields[field.name]), field.full_name
    [enum] = ours.enum_types_by_name.values()
    for value in enum.values:
        assert theirs.FindEnumTypeByName(enum.full_name).values_by_name[value.name].number == value.number
    [service] = ours.services_by_name.values()
    methods = theirs.FindServiceByName(service.full_name).methods_by_name
    for method in service.methods:
        assert signature(method) == signature(methods[method.name])


def test_it_lists_loads_and_unloads(seen):
    names = ("minilm", "smollm")
    unloaded = [{"name": name, "state": "UNAVAILABLE", "reason": "unloaded"} for name in names]
    ready = [{"name": name, "version": "1", "state": "READY"} for name in names]
    assert seen["before"] == seen["after"] == {"live": True, "ready": [False, False], "index": unloaded}
    assert seen["loaded"] == {"live": True, "ready": [True, True], "index": ready}
    assert "parameter 'config'" in seen["override"]
    assert ["smollm is not loaded" in error for error in seen["unloaded"]] == [True, True]


def test_it_reads_metadata_config_and_statistics(seen):
    assert seen["server"]["name"] == "lastword"
    assert seen["metadata"]["outputs"][0] == {"name": "embedding", "datatype": "FP32", "shape": ["-1", "384"]}
    assert seen["config"]["input"][0] == {"name": "text_input", "data_type": "TYPE_STRING", "dims": ["1"]}
    assert seen["config"]["model_transaction_policy"] == {"decoupled": True}
    assert [model["inference_count"] for model in seen["statistics"]] == ["3"]


def test_it_streams_the_text_that_generate_gives_for_the_seed(seen, server):
    expected = {"a": generated(server, 7).text, "b": generated(server, 1).text}
    assert expected["a"] != expected["b"]
    for request_id, text in expected.items():
        *parts, last = seen["stream"]["responses"][request_id]
        assert "".join(part[0] for part in parts) == text
        assert {tuple(part[1:]) for part in parts} == {(None, False)}
        assert last == ["", "length", True]
    [error] = seen["stream"]["errors"]
    assert error.startswith("[request id: bad] INVALID_ARGUMENT")
    assert "'best_of'" in error
    assert seen["whole"] == PROMPT + expected["a"]


def test_every_response_has_the_further_outputs_of_vllms_backend(seen, server):
    answer, parts = generated(server, 7, logprobs=2), seen["further"]
    assert "".join(part["text_output"] for part in parts) == answer.text
    assert [part["finish_reason"] for part in parts] == [*["None"] * (len(parts) - 1), "length"]
    places = []
    for part in parts:
        new = json.loads(part["logprobs"])
        places += new
        so_far = sum(record.logprob for record in answer.logprobs[: len(places)])
        assert len(new) == part["num_output_tokens"] > 0
        assert part["num_input_tokens"] == answer.done.usage.prompt_token_count
        assert part["cumulative_logprob"] == pytest.approx(so_far)
    for place, record in zip(places, answer.logprobs, strict=True):
        expected = {str(token.token_id): token.logprob for token in (record, *record.top)}
        assert {token_id: token["logprob"] for token_id, token in place.items()} == expected
        assert {token["rank"] for token in place.values()} == {1, 2, record.rank}
    assert "Request timeout expired" in seen["late"]


def test_it_gets_the_vectors_that_embed_gives(seen, server):
    assert seen["vectors"] == [list(row.values) for row in server.embed(texts=TEXTS)[0]]
    assert seen["json_vector"] == seen["vectors"][0]
