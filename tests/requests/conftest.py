import pytest

from tests.support.answers import model_of
from tests.support.chats import QWEN
from tests.support.smollm import EOS


@pytest.fixture(scope="session")
def model_with(tokenizer):
    """Showing llguidance a vocabulary is slow, so the models of all templates share a compiler."""
    compiler = model_of(tokenizer, QWEN, eos_ids=[EOS]).constraints

    def model_with(template):
        model = model_of(tokenizer, template, eos_ids=[EOS])
        vars(model)["constraints"] = compiler
        return model

    return model_with
