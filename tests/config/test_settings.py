import argparse
import copy
import json
import pickle
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.config import load_config
from rla.config.schema import SCHEMA
from rla.errors import ConfigError
from tests.support import PASSWORD, REPOSITORY

CLEAN = "DL_FRAMEWORK: torch\nLOG_USED: [csv]\nSEND_LOG_FILE: false\nREMOTE_SETTING:\n  port: 22\n"


def load(text):
    Path("config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config("config.yaml").values


def password(typed):
    return load(f"REMOTE_SETTING:\n  password: {typed}\n")["REMOTE_SETTING"]["password"]


def test_the_template_shows_every_key_with_its_default(capsys):
    def keys(section):
        return {key: keys(value) if isinstance(value, dict) else None for key, value in section.items()}

    template = REPOSITORY / "config_template.yaml"
    shown = keys(yaml.safe_load(template.read_text()))
    shown["REMOTE_SETTING"]["remote_log_root"] = None
    assert shown == keys(SCHEMA)
    assert load_config(template).values == load_config().values == load("") == load("# nothing\n---\n")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("torch", "Torch"),
        CLEAN.replace("torch", "PyTorch"),
        CLEAN.replace("22", "'22'"),
        CLEAN.replace("[csv]", "csv"),
        CLEAN.replace("[csv]", "\n  - CSV\n  -"),
        CLEAN.replace("false", "'No'"),
        CLEAN.lower(),
        CLEAN.replace("  port", "\xa0\xa0port"),
        CLEAN.replace("\n", " \t\n\t\n"),
        CLEAN.replace(": torch", ":\ttorch"),
        "# caf\xe9\n".encode("cp1252") + CLEAN.encode(),
        f"---\n{CLEAN}...\n",
        CLEAN.replace("port: 22", "<<: {port: 21}\n  port: 22"),
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(saved, capsys):
    assert load(saved) == load(CLEAN)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("unset", ["''", "null", "~", "", "  # later"])
def test_empty_means_unset(unset):
    assert load(
        f"LOG_USED: {unset}\nBACKUP_CONFIG: {unset}\nREMOTE_SETTING:\n  port: {unset}\n  password: {unset}"
    ) == load("")


def test_a_dict_reads_like_a_file():
    assert load_config(yaml.safe_load(CLEAN)).values == load(CLEAN)
    assert load_config({"LOG_USED": []}).views == []
    assert load_config({"LOG_USED": "csv, json"}).views == ["csv", "json"]


@pytest.mark.parametrize(
    "typed",
    [
        "0123",
        "1e3",
        "yes",
        "1_000",
        "12:30",
        "0x1F",
        "2020-01-01",
        "*star",
        "&amp",
        "!bang",
        "@at",
        "[x",
        "a: b",
        "it's",
        "a#b",
        "p${x}",
    ],
)
def test_a_password_keeps_its_text(typed):
    assert password(typed) == password(f"{typed}  # a comment") == typed


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126, exclude_characters="$"), min_size=1))
def test_any_quoted_password_round_trips(text):
    assert password("'" + text.replace("'", "''") + "'") == text


def test_a_hash_that_may_be_part_of_the_password_is_not_guessed():
    with pytest.raises(ConfigError, match=r"line 2.*Quote"):
        password("abc #def")


def test_the_password_shows_and_pickles_as_a_mask():
    values = load_config({"REMOTE_SETTING": {"password": PASSWORD}}).values
    assert copy.deepcopy(values)["REMOTE_SETTING"]["password"] == PASSWORD
    assert PASSWORD not in f"{values} {values!r} {pickle.dumps(values)}"


def test_values_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("SECRET", "0 1#2")
    monkeypatch.setenv("WHO", "ada")
    remote = load(
        "REMOTE_SETTING:\n  password: ${SECRET}\n  port: ${NO_SUCH:-2222}\n  remote_log_root: /data/${WHO}/runs"
    )["REMOTE_SETTING"]
    assert (remote["password"], remote["port"], remote["remote_data_root"]) == ("0 1#2", 2222, "/data/ada/runs")
    assert password("$${SECRET}") == "${SECRET}"
    with pytest.raises(ConfigError, match=r"line 2.*environment variable NO_SUCH"):
        password("${NO_SUCH}")


def test_a_misspelt_key_warns_with_the_nearest_and_stays_readable(capsys):
    values = load("SEND_LOG_FILE: false\nLOG_USD: [csv]\nREMOTE_SETTING:\n  prot: 21\nport: 5\nMINE: {a: [1, 2.5]}")
    assert (values["LOG_USD"], values["REMOTE_SETTING"]["prot"], values["MINE"]) == (["csv"], 21, {"a": [1, 2.5]})
    err = capsys.readouterr().err
    assert "config.yaml, line 2: unknown key LOG_USD has no effect on rla. Did you mean 'LOG_USED'?" in err
    assert "line 4: unknown key REMOTE_SETTING.prot has no effect on rla. Did you mean 'port'?" in err
    assert "It belongs under REMOTE_SETTING" in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"REMOTE_SETTING:\n\tpassword: {PASSWORD}", "config.yaml, line 2.*tab"),
        (f"REMOTE_SETTING:\n  password: '{PASSWORD}\n  port: 1", "line 2"),
        (f"REMOTE_SETTING:\n  port: 1\n   password: {PASSWORD}", "line 3.*indentation"),
        (f"REMOTE_SETTING:\n  password:{PASSWORD}", "line 1.*REMOTE_SETTING must hold"),
        (f"REMOTE_SETTING: {{password: *{PASSWORD}}}", "line 1"),
        (f"REMOTE_SETTING:\n  password: \u201c{PASSWORD}\u201d".replace("password", "key_file"), "curly quotes"),
        ("DL_FRAMEWORK: troch", "line 1.*Did you mean 'torch'"),
        ("LOG_USED: [cvs]", "Did you mean 'csv'"),
        ("SEND_LOG_FILE: maybe", "true or false"),
        ("REMOTE_SETTING: {port: 70000}", "1 to 65535"),
        ("LOG_USED: csv\nlog_used: json", "line 2.*also set at.*line 1"),
        ("REMOTE_SETTING: {remote_data_root: a, remote_log_root: b}", "one setting"),
        ("- a\n- b", "KEY: value"),
        ("a: 1\n---\nb: 2", "second YAML document"),
        ("a: !!python/object/apply:os.getcwd []", "not plain YAML"),
        ("DL_FRAMEWORK: caf\xe9".encode("cp1252"), "UTF-8"),
        ("a: " + "[" * 5000, "32 levels"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "100,000 values"),
        ("#" * 300_000, "larger than"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_bad_input_names_the_cause_and_not_the_password(text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load(text)
    assert PASSWORD not in str(caught.value)
    assert caught.value.__cause__ is None


def test_parameters_given_as_the_config_get_one_warning_that_names_params(capsys):
    with rla.start("t", config={"lr": 0.1, "seed": 3, "LOG_USD": "csv"}) as run:
        pass
    assert json.loads((run.log_dir / "run.json").read_bytes())["params"] == {}
    misspelt, parameters = [line for line in capsys.readouterr().err.splitlines() if "unknown" in line]
    assert "Did you mean 'LOG_USED'" in misspelt and "params=" not in misspelt
    assert "unknown keys lr, seed have no effect on rla. Pass hyper-parameters in params=" in parameters
    with pytest.raises(ConfigError, match=r"not a Namespace.*params="):
        rla.start("t", config=argparse.Namespace(lr=0.1))


def test_a_missing_file_says_how_to_get_one():
    with pytest.raises(ConfigError, match="rla init"):
        load_config("nowhere.yaml")


@given(st.lists(st.sampled_from([*SCHEMA, "password", "port", "<<", *":-[]{},&*!|>'\"#\t\0a1", ": ", "\n", "\n  "])))
def test_any_text_loads_or_raises_a_config_error(pieces):
    try:
        assert load("".join(pieces)).keys() >= SCHEMA.keys()
    except ConfigError as error:
        assert "config.yaml" in str(error)
