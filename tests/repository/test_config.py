import pytest

from lastword.core.errors import ModelError
from lastword.repository.config import Config, read_config
from lastword.repository.repository import BUILT_IN
from tests.support.scripted_server import write_config
from tests.support.smollm import ROOT

TEXT = """# A comment
name: "model"
max_batch_size: 4
parameters [
  { key: "max_queue_size" value: { string_value: "0" } },
  { key: "precision" value: { string_value: " FP32" } }
]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.pbtxt").write_text(TEXT, encoding, newline=newline)
    assert read_config(tmp_path / "model") == Config(max_batch_size=4, max_queue_size=0, precision="fp32")


@pytest.mark.parametrize(
    ("text", "parameters", "complaint"),
    [
        ("\n\nmax_bach_size: 1", {}, r"config.pbtxt:3:.*max_bach_size"),
        ('# The name\nname: "other"', {}, "pbtxt:2: name must be 'model'"),
        ('input [\n{ name: "a" }\n]\ninstance_group { knid: KIND_CPU }', {}, r"pbtxt:4:.*knid"),
        ('input [ { name: "a" }', {}, "pbtxt:1:"),
        ("instance_group { kind: KIND_GPU gpus: [0, 1] }", {}, "a replica for each GPU"),
        ("version_policy { specific {} }", {}, "must list versions"),
        ('default_model_filename: "../../x.onnx"', {}, "inside the version's folder"),
        ('backend: "pytorch"', {}, "backend must be 'onnxruntime'"),
        ("max_batch_size: -1", {}, "max_batch_size"),
        ("", {"context_lenght": 9}, "pbtxt:2: .*did you mean context_length"),
        ("", {"context_length": "8k"}, "context_length must be a whole number"),
        ("", {"default_max_tokens": 0}, "from 1 to 65536"),
        ("", {"max_queue_seconds": "nan"}, "seconds above 0"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, parameters, complaint):
    write_config(tmp_path / "model", text, **parameters)
    with pytest.raises(ModelError, match=complaint):
        read_config(tmp_path / "model")


@pytest.mark.parametrize("key", ["context_length", "prompt.query"])
def test_a_parameter_given_twice_is_named_with_its_line(tmp_path, key):
    first = f"parameters: [{{ value {{ string_value: '9' }}, key: '{key[:3]}' '{key[3:]}' }}]"
    write_config(tmp_path / "model", f'# key: "{key}"\n{first}', aliases="key", **{key: 99})
    with pytest.raises(ModelError, match=f"config.pbtxt:4:.*'{key}' is given twice"):
        read_config(tmp_path / "model")


@pytest.mark.parametrize(
    "name", ["Config.pbtxt", "config.pbtxt.txt", "config.txt", "config.pbtx", "config.pbtxt "]
)
def test_a_misnamed_config_is_not_passed_over(tmp_path, name):
    (tmp_path / name).write_text("max_batch_size: 4")
    if (tmp_path / "config.pbtxt").exists():
        pytest.skip("this file system takes it for the right name")
    with pytest.raises(ModelError, match=f"'{name}': rename it to config.pbtxt"):
        read_config(tmp_path)
    (tmp_path / "config.pbtxt").write_text("")
    assert read_config(tmp_path) == Config(unused=(f"the file '{name}' beside it",))


def test_a_config_that_was_put_aside_is_none_but_a_broken_link_is_an_error(tmp_path):
    for name in ("config.pbtxt.bak", "config.pbtxt~", "config.json"):
        (tmp_path / name).write_text("max_batch_size: 4")
    assert read_config(tmp_path) == Config()
    (tmp_path / "config.pbtxt").symlink_to("nowhere")
    with pytest.raises(ModelError, match="cannot read"):
        read_config(tmp_path)


def test_a_real_triton_config_loads_and_its_unused_fields_are_listed(tmp_path):
    text = """
    name: "model"  platform: "onnxruntime_onnx"  max_batch_size: 0
    input [ { name: "input_ids" data_type: TYPE_INT64 dims: [ -1 ] }, { name: "a ] # b" optional: true } ]
    output: < name: 'logits' dims: [ -1, 49152 ] >;
    dynamic_batching { preferred_batch_size: [ 4, 8 ] } # max_batch_size: 9
    runtime: "libtriton.so", default_model_filename: "decoder.onnx"
    version_policy: { latest: { num_versions: 2 } }
    instance_group [ { name: "g" count: 2 kind: KIND_GPU gpus: [ 1 ] rate_limiter { priority: 1 } } ]
    """
    write_config(tmp_path / "model", text, intra_op_thread_count=4, aliases="Org/Model, llama3:8b")
    unused = (
        "dynamic_batching input instance_group.count instance_group.name instance_group.rate_limiter output"
    )
    assert read_config(tmp_path / "model") == Config(
        graph_file="decoder.onnx",
        latest_versions=2,
        has_version_policy=True,
        device="cuda",
        gpu=1,
        aliases=("Org/Model", "llama3:8b"),
        unused=(*unused.split(), "parameters.intra_op_thread_count", "runtime"),
    )


def test_the_built_in_repository_is_the_one_in_the_checkout():
    folders = [path.parent for path in ROOT.glob("model_repository/*/config.pbtxt")]
    assert {folder.name: read_config(folder) for folder in folders} == BUILT_IN
