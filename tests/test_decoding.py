"""Text reads back as it was saved, however odd its characters."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rla.config import load_config
from rla.errors import ConfigError
from rla.stored.legacy.progress_csv import read_rows
from rla.stored.text_files import read_text
from rla.text.decoding import decode_text

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"]


@settings(derandomize=True)
@given(st.text(), st.sampled_from(UNICODE))
def test_any_unicode_file_reads_back(value, encoding):
    text = json.dumps({"a": value}, ensure_ascii=False)
    Path("a.json").write_bytes(text.encode(encoding))
    assert read_text(Path("a.json"), 1 << 20) == decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("encoding", "key"),
    [
        ("utf-8", "\u0394t a\u2013b"),
        ("utf-8", "\xc3\xa9"),
        ("utf-8", "\u635f\u5931"),
        ("cp1252", "p\xe4ssw\xf6rd"),
        ("cp1252", "\xb1\xb5\xb2 \u20ac"),
        ("utf-16-le", "\u03bb"),
    ],
)
def test_a_short_csv_keeps_the_names_of_its_columns(encoding, key):
    Path("progress.csv").write_bytes(f"time-step,{key}\n0,1\n".encode(encoding))
    assert list(read_rows(Path("progress.csv"))) == [{"time-step": 0, key: 1}]


def test_a_torn_last_character_changes_no_other():
    Path("a.txt").write_bytes("\xe9 \u635f".encode()[:-1])
    assert read_text(Path("a.txt"), 1 << 20) == "\xe9 \ufffd"


@pytest.mark.parametrize("comment", ["caf\xe9".encode("cp1252"), "\u5bc6\u7801".encode("gbk"), b"\x81"])
def test_a_comment_in_another_encoding_leaves_the_password_alone(comment):
    Path("c.yaml").write_bytes("REMOTE_SETTING:\n  password: p\xe4ssw\xf6rd  # ".encode() + comment + b"\n")
    assert load_config("c.yaml").values["REMOTE_SETTING"]["password"] == "p\xe4ssw\xf6rd"


def test_a_password_in_a_code_page_is_not_guessed():
    Path("c.yaml").write_bytes("REMOTE_SETTING:\n  password: p\xe4ssw\xf6rd\n".encode("cp1252"))
    with pytest.raises(ConfigError, match=r"line 2.*Save the file as UTF-8"):
        load_config("c.yaml")


def test_a_plain_start_needs_no_guess(project):
    project.write("c.yaml", "# caf\xe9\nLOG_USED: [csv]\n".encode())
    project.write(".gitignore", "*.pyc\n")
    project.write(
        "a.py", "import sys, rla\nrla.start('t', config='c.yaml')\nprint('charset_normalizer' in sys.modules)"
    )
    assert project.run(program="a.py").stdout.split() == ["False"]
