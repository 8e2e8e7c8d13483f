import functools
import itertools
import random

import pytest

from lastword.core.constraint import ConstraintError
from tests.support.constrained import completes, grammar_constraint
from tests.support.smollm import EOS, HELLO, IM_START, WORLD

NESTED = '\nroot ::= "(" root ")" | inner'


@pytest.mark.parametrize("is_recursive", [False, True])
@pytest.mark.parametrize(
    ("rules", "good", "bad"),
    [
        ('" " word "s."\nword ::= [a-z]+', [" cats.", " sss."], [" s.", " cat."]),
        ("word word\nword ::= [a-z]+", ["ab", "abc"], ["a"]),
        ('("a" | "abc") "bd"', ["abd", "abcbd"], ["abc"]),
        (r'"\u0410a" "\u00e9" "\xe9" "\U0001F989"', ["\u0410aéé🦉"], ["\u410aéé🦉"]),
        (r"[\u0410-\u044f]+", ["Да"], ["Da", "ё"]),
        (r'"\t\r\n\\\"\[\]\-/#"', ['\t\r\n\\"[]-/#'], [""]),
        (r"[-+*/] [a-] [\]^] [^^\n] [&&~[:] [a\-c]", ["--]x&-", "/a^é[c"], ["--]^&-", "--]x&b"]),
        ('[ぁ-ゟ]* "。"', ["はい。"], ["はい"]),
        (". . .", ["a\n🦉"], ["ab"]),
        (
            'start item Item a-b a_b\nstart ::= "1"\nitem ::= "2"\nItem ::= "3"\na-b ::= "4"\na_b ::= "5"',
            ["12345"],
            [],
        ),
        ('"ab"{2} "c"{ 1 , 2 } "d"{2,} "e"{0} "f"?*', ["ababcdd", "ababccdddff"], ["abbcdd", "ababcdde"]),
        ('| "a" | # none\r\n  ( "b" # one\r\n "c" | ) "d" # two\r\n', ["", "a", "bcd", "d"], ["b"]),
        ('("a" ' * 50 + ")?" * 50, ["", "a" * 50], ["a" * 51]),
        ('x\nx ::= "a"\nx ::= "b"', ["b"], ["a"]),
        (r'"\"" ([^"\\] | "\\" ["n])* "\""', ['""', r'"a b\"\n é"'], ['"a"b"', r'"\x"']),
        (" | ".join(f'"w{index}"' for index in range(2100)), ["w0", "w21", "w2099"], ["w2100"]),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_gbnf_means_what_it_does_to_llama_cpp(rules, good, bad, is_recursive):
    constraint = grammar_constraint(f"inner ::= {rules}{NESTED}" if is_recursive else f"root ::= {rules}")
    assert [text for text in good + bad if completes(constraint, text)] == good


def test_tokens_are_matched_by_name_by_id_and_by_exclusion():
    constraint = grammar_constraint(f'root ::= <|im_start|> !<[{HELLO}]>* <[{HELLO}]> "!"').copy()
    assert constraint.allowed_ids([EOS]).tolist() == [IM_START]
    constraint.accept(IM_START)
    constraint.accept(WORLD)
    assert EOS not in constraint.allowed_ids([EOS])
    constraint.accept(HELLO)
    assert completes(constraint, "!")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('answer ::= "a"', "a rule named root"),
        ('root ::= a\na ::= "a" b', "line 2: there is no rule 'b'"),
        (r"root ::= [\d]+", r"\\d is no escape"),
        (r'root ::= "\u12"', r"\\u is no escape"),
        ('root ::= "a', "line 1: expected .* at '\"a'"),
        ("root ::= 'a'", "expected .* at \"'a'\""),
        ('root ::= ("a"', "expected `\\)` at the end"),
        ('root ::= "a")', "expected a rule"),
        ("root ::= [z-a]", "matches no character"),
        (r'root ::= "\ud800"', "matches no character"),
        ('root ::= "a"{3,2}', "larger count first"),
        ("root ::= <answer>", "no token '<answer>'"),
    ],
)
def test_a_fault_is_named(text, reason):
    with pytest.raises(ConstraintError, match=reason):
        grammar_constraint(text)


TEXTS = ["".join(letters) for size in range(5) for letters in itertools.product("abc", repeat=size)]
LEAVES = {
    '"a"': {"a"},
    '"b"': {"b"},
    '"c"': {"c"},
    '"ab"': {"ab"},
    '""': {""},
    "[ab]": {*"ab"},
    "[b-c]": {*"bc"},
}
REPEATS = {"*": range(5), "+": range(1, 5), "?": range(2), "{2}": [2], "{2,}": range(2, 5), "{0,2}": range(3)}


def joined(heads, tails):
    return {head + tail for head in heads for tail in tails if len(head + tail) < 5}


def random_expression(rng, names, depth):
    """Its GBNF, and a function from the short texts of each rule to its own."""
    kind = rng.randrange(5) if depth else 0
    if kind == 0:
        leaf = rng.choice([*LEAVES, *names, *names])
        return leaf, lambda rules: (LEAVES | rules)[leaf]
    (left, lefts), (right, rights) = (random_expression(rng, names, depth - 1) for _ in range(2))
    if kind == 1:
        return f"({left} | {right})", lambda rules: lefts(rules) | rights(rules)
    if kind == 2:
        return f"({left} {right})", lambda rules: joined(lefts(rules), rights(rules))
    mark = rng.choice(["*", "+", *REPEATS])

    def repeats(rules):
        once = lefts(rules)
        return set().union(*(functools.reduce(joined, [once] * count, {""}) for count in REPEATS[mark]))

    return left + mark, repeats


def check_random_grammar(rng):
    names = ["root", "x", "y"]
    is_recursive = rng.random() < 0.8
    rules = {
        name: random_expression(rng, names if is_recursive else names[index + 1 :], rng.randint(1, 3))
        for index, name in enumerate(names)
    }
    # With a way out of every rule, no answer is led where it cannot end.
    text = "\n".join(f'{name} ::= {written} | "cc"' for name, (written, _) in rules.items())
    known, grown = None, {name: set() for name in names}
    while known != grown:
        known, grown = grown, {name: texts(grown) | {"cc"} for name, (_, texts) in rules.items()}
    constraint = grammar_constraint(text)
    assert {each for each in TEXTS if completes(constraint, each)} == known["root"], text


@pytest.mark.parametrize("seed", range(4))
def test_a_random_grammar_has_just_the_texts_that_its_rules_derive(seed):
    rng = random.Random(seed)
    for _ in range(12):
        check_random_grammar(rng)
