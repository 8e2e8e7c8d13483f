"""Changes to an input that keep it near what a parser takes."""

import ast
import json

from tests.support.smollm import ROOT

_NUMBERS = [0, 1, -1, 2, 3, 0.5, 1e-320, 1e308, 255, 2**31, -(2**31) - 1, 2**63, 2**64, 10**400, float("nan")]
_ODD = [
    None,
    True,
    False,
    "",
    " ",
    "\0",
    "\ud83e",
    "é🦉",
    "a" * 300,
    "<|im_end|>",
    "{",
    "{}",
    [],
    {},
    [[]],
    [{}],
]


def words_in(*patterns):
    """The short strings in some of the server's source, so that a new field or keyword is tried unasked."""
    paths = [path for pattern in patterns for path in (ROOT / "server/lastword").glob(pattern)]
    nodes = (
        node for path in paths if "_pb2" not in path.name for node in ast.walk(ast.parse(path.read_text()))
    )
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    return sorted({value for value in values if isinstance(value, str) and value.split() == [value[:40]]})


def mutated(text, words, rng):
    try:
        holder = [json.loads(text)]
        if isinstance(holder[0], dict):
            for _ in range(rng.randint(1, 3)):
                _change(holder[0], words, rng)
            return json.dumps(holder[0])
    except (ValueError, RecursionError):
        pass
    return _spliced(text, words, rng)


def _spliced(text, words, rng):
    start = rng.randint(0, len(text))
    end = min(len(text), start + rng.choice([0, 0, 1, 3, 20]))
    repeated = (text[start:end] or rng.choice(words)) * rng.choice([2, 10, 200])
    return text[:start] + rng.choice([*rng.choices(words, k=6), "", repeated]) + text[end:]


def _change(root, words, rng):
    containers = [root]
    for container in containers:
        values = container.values() if isinstance(container, dict) else container
        containers += [value for value in values if isinstance(value, dict | list)]
    target = rng.choice(containers)
    keys = list(target) if isinstance(target, dict) else range(len(target))
    word, copy = rng.choice(words), json.loads(json.dumps(rng.choice(containers)))
    value = rng.choice([rng.choice(_NUMBERS), json.loads(json.dumps(rng.choice(_ODD))), word, copy, True])
    value = rng.choice([value, value, value, [value], {rng.choice(words): value}])
    if keys and rng.random() < 0.5:
        old = target[key := rng.choice(keys)]
        target[key] = _spliced(old, words, rng) if isinstance(old, str) and rng.random() < 0.3 else value
    elif keys and rng.random() < 0.2:
        del target[rng.choice(keys)]
    elif isinstance(target, dict):
        target[rng.choice(words)] = value
    else:
        target.insert(rng.randint(0, len(target)), value)
