"""Jinja's sandbox, with limits on how long a template runs and how much it writes.

They count steps and not seconds, so that whether a chat is refused does not depend on the load. Each loop's
items, each call and each kilobyte of a string that is made or searched are steps.
"""

from collections.abc import Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from typing import Any, TypeVar

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from lastword.system.stopping import may_stop

_Value = TypeVar("_Value")

_MOST_STEPS = 20_000_000
_STEPS_PER_CALL = 16
_INTEGER_BITS = 1 << 16


class _Meter:
    def __init__(self, input_size: int) -> None:
        self._steps = 0
        self._most_steps = min(100_000 + 64 * input_size, _MOST_STEPS)
        self._most_characters = (1 << 20) + 8 * input_size

    def count(self, steps: int) -> None:
        may_stop()
        self._steps += steps
        if self._steps > self._most_steps:
            raise jinja2.TemplateError(f"it was stopped after {self._most_steps:,} steps, and may never end")

    def check_size(self, size: int) -> None:
        if size > self._most_characters:
            raise jinja2.TemplateError(
                f"it was stopped for writing over {self._most_characters:,} characters"
            )


_meter: ContextVar[_Meter] = ContextVar("meter")


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def metered(self, tree: nodes.Template) -> jinja2.Template:
        """For `render`. It changes the tree."""
        self.filters.update(_looped_over=_looped_over, _made=_made)
        return self.from_string(_Metering().visit(tree).set_environment(self))

    def call(self, context: Context, callee: Any, /, *arguments: Any, **options: Any) -> Any:
        _meter.get().count(_STEPS_PER_CALL)
        return super().call(context, callee, *arguments, **options)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "*":
            for repeated, times in ((left, right), (right, left)):
                if isinstance(repeated, Sized) and isinstance(times, int):
                    _meter.get().check_size(len(repeated) * times)
        if isinstance(left, int) and isinstance(right, int) and abs(left) > 1:
            bits = left.bit_length() * right if operator == "**" else left.bit_length()
            if bits > _INTEGER_BITS:
                raise jinja2.TemplateError("it was stopped for making a number of thousands of digits")
        return _made(context, super().call_binop(context, operator, left, right))

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Joins what a template, a macro or a block writes."""
        meter, kept, size = _meter.get(), [], 0
        for piece in pieces:
            meter.check_size(size := size + len(piece))
            kept.append(piece)
        return "".join(kept)


def render(template: jinja2.Template, variables: Mapping[str, Any]) -> str:
    outer = _meter.set(_Meter(len(repr(variables))))
    try:
        return template.render(variables)
    finally:
        _meter.reset(outer)


class _Metering(NodeTransformer):
    def generic_visit(self, node: nodes.Node, *arguments: Any, **options: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _through("_looped_over", node.iter)
        if isinstance(node, nodes.Operand) and node.op in ("in", "notin"):
            node.expr = _through("_made", node.expr)
        if isinstance(node, nodes.CallBlock):  # which takes nothing but a bare call
            assert isinstance(node.call, nodes.Filter)
            node.call = node.call.node
        is_making = isinstance(node, nodes.Call | nodes.Concat | nodes.Filter)
        return _through("_made", node) if is_making else node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


# Taking the context keeps Jinja from running these as it compiles.
@jinja2.pass_context
def _looped_over(context: Context, items: object) -> object:
    items = list(items) if isinstance(items, Iterator) and not isinstance(items, Sized) else items
    _meter.get().count(len(items) if isinstance(items, Sized) else 1)
    return items


@jinja2.pass_context
def _made(context: Context, value: _Value) -> _Value:
    meter, size = _meter.get(), len(value) if isinstance(value, str | list | tuple) else 0
    meter.check_size(size)
    meter.count(1 + (size >> 10))
    return value
