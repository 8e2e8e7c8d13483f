import click
import pytest

from lastword.cli.text_files import read_items

FILES = {
    "lines": "one é\n\n[two]\u2028too \n",
    "json lines": '{"text": "one é"}\n\n{"Text": "[two]\u2028too", "id": 5}',
    "an array": '[\n  {"text": "one é"},\n  "[two]\\u2028too"\n]\n',
    "joined files": '{"text": "one é"}\n\ufeff{"text": "[two]\u2028too"}\n\x1a',
    "commented json lines": '# An export\n{"text": "one é"}\n  // the last\n{"text": "[two]\u2028too"}',
    "jq's output": '{\n  "text": "one é"\n}\n{\n  "text": "[two]\u2028too"\n}\n',
    "csv": 'id,Text\n1,one é\n,\nid,Text\n2,"[two]\u2028too"\n',
    "semicolons": "text; year\none é; 1,5\n[two]\u2028too; 2\n",
    "tsv": "_id\ttext\n1\tone é\n2\t[two]\u2028too\n",
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_a_file_reads_the_same_however_it_was_saved(kind, encoding, newline):
    items = read_items("<stdin>", FILES[kind].replace("\n", newline).encode(encoding), "auto", "text")
    assert [item.text for item in items] == ["one é", "[two]\u2028too"]


@pytest.mark.parametrize(
    ("name", "data", "complaint"),
    [
        ("a.txt", "one\ncafé".encode("cp1252"), "a.txt:2: this is not UTF-8"),
        ("a.txt", "one".encode("utf-16-le"), "save it as UTF-8"),
        ("A.JSONL", b"one", "A.JSONL:1: this line is not JSON"),
        ("a", b'{"text": "one"}\n{"text": "tw', "a:2: this line is not JSON"),
        ("a", b'{"text": "one"}\n{"body": "two"}', "a:2: there is no string 'text'"),
        ("a", b'{"text": "\\ud83e"}', "surrogate"),
        ("a", b'[\n"one",\n"two",\n]', "a:3: JSON allows no comma after the last value"),
        ("a", b'[\n"one"\n"two"\n]', r"a:3: this line is not JSON \(.*\): mend it$"),
        ("a.json", b"[" * 100_000, "a.json:1: this JSON is too deep"),
        ("a", b"id,body\n1,one", "a has no column 'text', as it begins with 'id,body'"),
        ("a.csv", b"id,type,body\n1,text,one\n2,text,two", "has no column 'text'"),
        ("a.csv", b"word\ntext\nother", "has no column 'text'"),
        ("a.csv", b"text,Text\none,two", "a.csv:1: two columns are named"),
        ("a.csv", b"id,text\n1,one\n2,two, too", "a.csv:3: this row has 3 cells, and the header 2"),
        ("a.csv", b'id,text\n1,"one\n2,two', 'a.csv:2: a cell that begins with " must end'),
    ],
)
def test_a_bad_file_is_refused_with_its_line(name, data, complaint):
    with pytest.raises(click.ClickException, match=complaint):
        read_items(name, data, "auto", "text")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a", '{"_id": "d1", "body": "one"}', [({"line": 1, "id": "d1"}, "one")]),
        (
            "a.csv",
            'An export\n\nID,body\n07,"a,\n""b"""\n8,c',
            [({"line": 4, "id": "07"}, 'a,\n"b"'), ({"line": 6, "id": "8"}, "c")],
        ),
        ("a.csv", "sep=;\n#;body\n1;a, b", [({"line": 3}, "a, b")]),
        ("a.csv", "n;body\n1;mind, body", [({"line": 2}, "mind, body")]),
        ("a.tsv", "body\na, b", [({"line": 2}, "a, b")]),
        ("a", "Mind, body, soul\n# One", [({"line": 1}, "Mind, body, soul"), ({"line": 2}, "# One")]),
    ],
)
def test_each_text_has_its_line_and_its_id(name, text, expected):
    assert [(item.labels, item.text) for item in read_items(name, text.encode(), "auto", "body")] == expected


def test_prose_that_begins_with_a_columns_name_is_not_a_table():
    lines = ["text, images and sound are inputs", "The cat sat, then it left", "A third line"]
    assert [item.text for item in read_items("a.txt", "\n".join(lines).encode(), "auto", "text")] == lines


def test_an_inch_mark_does_not_swallow_the_rows_below_it():
    with pytest.raises(click.ClickException, match=r"a\.tsv:2: a cell that begins with"):
        read_items("a.tsv", b'id\ttext\n1\t"5 inch nails\n2\tbolts\n3\tscrews 6"\n', "auto", "text")
