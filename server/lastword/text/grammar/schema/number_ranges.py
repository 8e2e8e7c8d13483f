"""Terminals for the JSON numbers in a range. llguidance's own round large bounds, and let 0 into (0, 0.1)."""

from decimal import Decimal

from lastword.text.grammar.lark import either

_WHOLE = "(0|[1-9][0-9]*)"
_FRACTION = r"(\.[0-9]+)?"


def numbers_between(low: Decimal, high: Decimal, *, is_whole: bool) -> str:
    """Either end may be infinite, and both are included. With a bound, a number has no exponent."""
    if not (is_whole or low.is_finite() or high.is_finite()):
        return f"/-?{_WHOLE}{_FRACTION}([eE][+-]?[0-9]+)?/"
    shape = f"/{_WHOLE}{'' if is_whole else _FRACTION}/"
    positive = [_sizes(shape, low, high)] if high >= 0 else []
    negative = [f'"-" {_sizes(shape, high.copy_negate(), low.copy_negate())}'] if low < 0 else []
    return either(positive + negative)


def _sizes(shape: str, low: Decimal, high: Decimal) -> str:
    conditions = [shape]
    conditions += [f"/{_equal_to(low)}|{_above(low)}/"] if low > 0 else []
    conditions += [f"~/{_above(high)}/"] if high.is_finite() else []
    return f"({' & '.join(conditions)})"


def _equal_to(size: Decimal) -> str:
    whole, fraction = _digits(size)
    return rf"{whole}\.{fraction}0*" if fraction else rf"{whole}(\.0+)?"


def _above(size: Decimal) -> str:
    """A larger number is longer before the point, or has the larger digit where the two first differ."""
    whole, fraction = _digits(size)
    wholes = [f"[0-9]{{{len(whole) + 1},}}"]
    wholes += [f"{start}[0-9]{{{len(whole) - index - 1}}}" for index, start in _larger_starts(whole)]
    fractions = [f"{fraction}0*[1-9]", *(start for _, start in _larger_starts(fraction))]
    return rf"({'|'.join(wholes)}){_FRACTION}|{whole}\.({'|'.join(fractions)})[0-9]*"


def _larger_starts(digits: str) -> list[tuple[int, str]]:
    return [
        (index, f"{digits[:index]}[{int(digit) + 1}-9]") for index, digit in enumerate(digits) if digit != "9"
    ]


def _digits(size: Decimal) -> tuple[str, str]:
    whole, _, fraction = f"{size.copy_abs():f}".partition(".")
    return whole, fraction.rstrip("0")
