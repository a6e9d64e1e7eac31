import re
import subprocess
import sys

import pytest
from project import ROOT
from snakemake.common.configfile import load_configfile

from tva.errors import TvaError
from tva.study.config_file import check_config_file


def write_config(directory, content, name="study.yaml"):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_are_accepted(path):
    check_config_file(path)


@pytest.mark.parametrize(
    ("text", "key", "first_line", "second_line"),
    [
        ("attack: {epsilon: 2}\nstudy: a\nattack: {steps: 4}\n", "'attack'", 1, 3),
        ("a:\n  b:\n    c: 1\n    d: 1\n    c: 1\n", "'c'", 3, 5),
        ("study: a\nattack: {epsilon: 2, epsilon: 8}\n", "'epsilon'", 2, 2),
        ("a:\n  - [{b: 1}]\n  - - b: 1\n      b: 2\n", "'b'", 3, 4),
        ('a: 1\n"a": 2\n', "'a'", 1, 2),
        ("16: a\n0x10: b\n", "16", 1, 2),
        ("yes: a\non: b\n", "True", 1, 2),
        ("a:\n  <<: &base {b: 1,\n    b: 2}\nc: *base\n", "'b'", 2, 3),
        ("a: &a {x: 1}\nb:\n  <<: *a\n  x: 2\n  x: 3\n", "'x'", 4, 5),
        ("a: &a {x: 1}\nb: &b {x: 2}\nc:\n  <<: *a\n  <<: *b\n", "'<<'", 4, 5),
        ("\ufeffa: 1\r\n\r\na: 2\r\n", "'a'", 1, 3),
        ('{\n\t"a": [{\n\t\t"b": {"b": "}"},\n\t\t"\\u0062"\n: 2}]\n}', "'b'", 3, 4),
    ],
)
def test_duplicate_key_is_reported_once_with_both_line_numbers(tmp_path, text, key, first_line, second_line):
    path = write_config(tmp_path, text)
    with pytest.raises(TvaError) as error:
        check_config_file(path)
    (message,) = str(error.value).splitlines()
    assert message.startswith(f"{path}, line {second_line}: duplicate key {key}, first defined on line {first_line};")


def test_all_duplicates_are_listed_in_line_order(tmp_path):
    with pytest.raises(TvaError) as error:
        check_config_file(write_config(tmp_path, "a:\n  b: 1\n  b: 2\na: 1\na: 2\n"))
    matches = re.findall(r"line (\d): duplicate key '(\w)', first defined on line (\d)", str(error.value))
    assert matches == [("3", "b", "2"), ("4", "a", "1"), ("5", "a", "1")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: &a {x: 1}\nb: &b {<<: *a, x: 2}\nc: {x: 3, <<: *b}\n", {"a": {"x": 1}, "b": {"x": 2}, "c": {"x": 3}}),
        ("a: {<<: [{x: 1}, {x: 2}]}\n", {"a": {"x": 1}}),
        ("a: [{x: 1}, {x: 2}]\n", {"a": [{"x": 1}, {"x": 2}]}),
        ('1: a\n"1": b\n=: c\n', {1: "a", "1": "b", "=": "c"}),
        ('---\na: "\t"\nb: |\n  b: 1\n  b: 2\n...\n', {"a": "\t", "b": "b: 1\nb: 2\n"}),
        ("a: !!python/tuple [1, 2]\n", {"a": (1, 2)}),
        ("__use_yte__: true\n?for n in (2, 4):\n  ?f'e{n}': ?n\n", {"e2": 2, "e4": 4}),
        ('{\n\t"a"\n\t: "a",\n\t"b": {"a": "\\", \\"a\\": {"}\n}', {"a": "a", "b": {"a": '", "a": {'}}),
        ('\ufeff{"a": 1,}', {"a": 1}),
        ("{}", {}),
    ],
)
def test_file_that_snakemake_loads_without_loss_is_accepted(tmp_path, text, expected):
    path = write_config(tmp_path, text)
    check_config_file(path)
    assert load_configfile(path) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a:\n\tb: 1\n", "line 2, column 1: .*a tab"),
        ("\ufeffa: 1\r\nb:\t1\r\n", "line 2, column 3: .*a tab"),
        ("a: 1\ntitle: Table 1: results\n", "line 2, column 15: .*mapping values are not allowed"),
        ("a: 1\nb: [1, 2\nc: 3\n", r"line 3, .*flow sequence \(line 2\)"),
        ('a: 1\nb: "text\nc: 3\n', r"quoted scalar \(line 2\)"),
        ("a:\xa01\n\nb: 2\n", "line 3, .*line 1 has a no-break space"),
        ("a: 1\nb: *base\n", "line 2, .*undefined alias 'base'"),
        ("a: 1\n---\nb: 2\n", "line 2, .*single document"),
        ("a: 1\nb: !include c.yaml\n", "line 2, .*'!include'"),
        ("a: 1\nb: {{name}}\n", "line 2, .*unhashable key"),
        ("a: 1\nb: {<<: 3}\n", "line 2, .*for merging"),
        ("a: 1\nstudy: 2024-13-01\n", "line 2, .*'2024-13-01' is not a valid timestamp"),
        ("a: 1\nb: \x00\n", r"line 2: .*U\+0000"),
        ("a: 1\ntitle: café\n".encode("cp1252"), "line 2: byte 0xe9 is not UTF-8"),
        ("a: 1\n".encode("utf-16"), "line 1: byte 0xff is not UTF-8"),
        ("- a: 1\n", "must be a mapping.*list"),
        ("study = demo\n", "must be a mapping.*str"),
        ("# comment\n", "must be a mapping.*empty"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, content, message):
    path = write_config(tmp_path, content)
    with pytest.raises(TvaError, match=f"^{re.escape(str(path))}.*{message}"):
        check_config_file(path)


def test_json_syntax_error_is_not_attributed_to_tab_indentation(tmp_path):
    path = write_config(tmp_path, '{\n\t"a": 1,\n\t"b": 2\n\t"c": 3\n}', "study.json")
    with pytest.raises(TvaError, match="line 4: invalid JSON: Expecting ','"):
        check_config_file(path)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(TvaError, match=r"absent\.yaml: No such file"):
        check_config_file(tmp_path / "absent.yaml")


def test_import_loads_no_numerical_library():
    code = "import sys, tva.study.config_file; print(sorted({'numpy', 'torch'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
