import tracemalloc

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lastword.core.errors import Refusal
from lastword.text.chat_template import ChatTemplate

GO = [{"role": "user", "content": "go"}]
DOUBLING = "{% set ns = namespace(s='ab') %}{% for i in range(40) %}{% set ns.s = TWICE %}{% endfor %}"
RUNAWAYS = {
    "loops": "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
    "filters": "{% for i in range(999) %}{% for j in range(999) | select if 0 %}{% endfor %}{% endfor %}",
    "recursion": "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(50) }}",
    "searches": "{% set s = 'a' * 999999 %}{% for i in range(9999) %}{{ 'ab' in s }}{% endfor %}",
    "a product": "{{ 'x' * 200000000 }}",
    "output": "{% set s = 'x' * 99999 %}{% for i in range(2000) %}{{ s }}{% endfor %}",
    "blocks": "{% set s = 'x' * 99999 %}{% set t %}{% for i in range(2000) %}{{ s }}{% endfor %}{% endset %}",
    "sums": DOUBLING.replace("TWICE", "ns.s + ns.s"),
    "tildes": DOUBLING.replace("TWICE", "ns.s ~ ns.s"),
    "joins": DOUBLING.replace("TWICE", "[ns.s, ns.s] | join"),
    "a power": "{{ 9 ** (9 ** 9) }}",
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_template_is_stopped_and_named(tokenizer, name):
    source = "{% if messages[0].content == 'go' %}" + RUNAWAYS[name] + "{% endif %}{{ messages[0].content }}"
    template = ChatTemplate(source, {}, tokenizer)
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match="chat template: it was stopped"):
            template.render(GO, {})
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert template.render([{"role": "user", "content": "Hi"}], {}) == "Hi"


def test_counting_changes_nothing_that_a_template_writes(tokenizer):
    source = (
        "{% macro box(x) %}[{{ caller(x | upper) }}]{% endmacro %}"
        "{% call(y) box('a') %}{{ y * 2 ~ 2 ** 3 % 5 }}{% endcall %}"
        "{% filter upper | replace('B', 'C') %}b{% endfilter %}{% set s | trim %} d {% endset %}{{ s }}"
        "{% for m in messages | selectattr('role') %}{{ loop.length }}{{ 'g' in m.content }}{% endfor %}"
        "{% for x in [[1, [2]]] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}"
        "{% for x in missing %}{% else %}{{ '%s!' % 'none' }}{% endfor %}"
    )
    expected = ImmutableSandboxedEnvironment().from_string(source).render(messages=GO)
    assert ChatTemplate(source, {}, tokenizer).render(GO, {}) == expected


def test_a_long_chat_may_take_more_steps(tokenizer):
    source = "{% for m in messages %}{% for other in messages %}{% endfor %}{{ m.content }}{% endfor %}"
    assert ChatTemplate(source, {}, tokenizer).render(GO * 1500, {}) == "go" * 1500
