import json

import pytest

from lastword.core.errors import ModelError
from lastword.repository.image_processor import processor_for
from lastword.text.tokenizer import Tokenizer
from tests.support.decoders import load
from tests.support.pictures import pull_seeing


@pytest.mark.parametrize(
    ("family", "file", "change"),
    [
        ("idefics3", "processor_config.json", {"image_seq_len": None}),
        ("gemma3", "preprocessor_config.json", {"size": {"width": 72, "height": 72}}),
        ("qwen", "preprocessor_config.json", {"patch_size": 8}),
    ],
)
def test_a_processor_that_does_not_fit_its_tower_is_refused(tmp_path, kernels, family, file, change):
    folder = pull_seeing(tmp_path / "source", tmp_path / "model", family)
    tower, tokenizer = load(folder, kernels, sees=True).tower, Tokenizer(folder / "tokenizer.json")
    processor_for(tower, folder, tokenizer)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))
    with pytest.raises(ModelError, match=r"the image processor gives .* and the vision tower gives them"):
        processor_for(tower, folder, tokenizer)
