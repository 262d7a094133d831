import argparse
import dataclasses
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

import rla
from rla.errors import ConfigError
from rla.store import params
from rla.text.redaction import MASK, keep_secret, redact, redact_bytes
from rla.text.redaction.commands import fill_command, mask_command
from rla.text.redaction.refilling import describe_masking, refilled
from tests.analysis.building import logged
from tests.support import manifest

KEY = "m4deUp7key0nly9"

SECRET_NAMES = """
    password PASSWORD passwd db_password dbPassword passphrase db_pass smtp_pwd wandb_api_key WANDB_API_KEY wandb-key
    apiKey apikey api_key_2 hf_token hub_token push_to_hub_token access_token accessToken api_token auth_token secret
    client_secret secret_key aws_secret_access_key aws_access_key_id private_key credentials slack_webhook_url
"""
# Many are arguments of CleanRL, RL Baselines3 Zoo, transformers, Lightning and RLlib.
INNOCENT_NAMES = """
    max_tokens max_new_tokens pad_token eos_token bos_token unk_token mask_token image_token pad_token_id tokenizer
    tokenizer_name token_dropout token_type key keys sort_key obs_key cache_key rng_key metric_key num_key_value_heads
    api_key_file api_key_env password_file password_length password_dataset credentials_path secret_name wandb_entity
    wandb_project_name hf_entity hub_model_id forward_pass passes author monkey keyboard auth_mode secret_task
"""


def stored(**values):
    return manifest(logged(**values))["params"]


def test_names_of_secrets_are_masked_whatever_their_value():
    assert set(stored(**dict.fromkeys(SECRET_NAMES.split(), "x")).values()) == {MASK}


def test_innocent_names_are_left_alone_whatever_their_value():
    values = dict.fromkeys(INNOCENT_NAMES.split(), KEY)
    assert stored(**values) == values


def test_innocent_values_are_left_alone_whatever_their_name():
    values = {
        "use_auth_token": True,
        "use_password": 1,
        "password": None,
        "api_key": "",
        "hf_token": "${oc.env:HF_TOKEN}",
        "private_key": "~/.ssh/id_ed25519",
        "credentials": "creds.json",
        "token": "cls",
        "task_token": "<s_docvqa2>",
        "stop_token": 50256,
        "secret": 42,
        "n_secrets": 10_000,
        "pwd": "/Users/Ada/project2",
        "prompt": "The password: tell me",
        "urls": ["http://localhost:8080/a@b", "ssh://git@host/repo", "docker://image:v1@sha256:0123abcd"],
        "columns": ["password", "user1234"],
    }
    assert stored(**values) == values


def test_secrets_are_found_in_every_shape_of_parameter():
    @dataclasses.dataclass
    class Database:
        host: str = "h"
        password: int = 1234

    class Client:
        def __repr__(self):
            return "Client(model='m', api_key='it is mine')"

    assert stored(
        url="postgres://u:p@w@h/db",
        signed="https://h/f?x=1&X-Amz-Signature=0123456789abcdef0123",
        remote="https://0123456789abcdef0123456789@example.invalid/r.git",
        dsn="host=h password=pw user=u",
        argv=["--hf-token", "X", "--lr", "3"],
        database=Database(),
        client=Client(),
        args=argparse.Namespace(token=KEY, out=f"runs/{KEY}/a"),
        config=OmegaConf.create({"wandb": {"key": "k", "project": "p"}, "secrets": {"acme": "a", "user": "u"}}),
        unnamed="hf_" + "madeUp" * 6,
    ) == {
        "url": f"postgres://u:{MASK}@h/db",
        "signed": f"https://h/f?x=1&X-Amz-Signature={MASK}",
        "remote": f"https://{MASK}@example.invalid/r.git",
        "dsn": f"host=h password={MASK} user=u",
        "argv": ["--hf-token", MASK, "--lr", "3"],
        "database": {"host": "h", "password": MASK},
        "client": f"Client(model='m', api_key='{MASK}')",
        "args": {"token": MASK, "out": f"runs/{MASK}/a"},
        "config": {"wandb": {"key": MASK, "project": "p"}, "secrets": {"acme": MASK, "user": "u"}},
        "unnamed": MASK,
    }


def test_stored_parameters_do_not_depend_on_what_the_process_saw_before():
    stored(api_key=KEY)
    assert stored(name=KEY) == {"name": KEY}


def test_an_ordinary_word_is_masked_only_where_it_is_the_secret():
    with rla.start("task", {"password": "postgres", "engine": "postgres"}) as run:
        rla.logger.info("postgres is up")
        run.log({"engine": "postgres", "accuracy/password": 0.5, "secret": 12345, "password": 7, "token": "the"})
    run = rla.runs("runs")[0]
    assert run.params == {"password": MASK, "engine": "postgres"}
    assert "postgres is up" in (run.log_dir / "log.txt").read_text()
    last = {key: facts["last"] for key, facts in run.summary.items()}
    assert last == {"engine": "postgres", "accuracy/password": 0.5, "secret": 12345, "password": 7, "token": "the"}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.py", 'os.environ["WANDB_API_KEY"] = "%s"'),
        ("a.py", 'key = os.environ.get("OPENAI_API_KEY", "%s")'),
        ("a.py", "password: str = '%s'"),
        ("a.py", 'wandb.login(key="%s")'),
        ("a.py", 'api_key: Optional[str] = "%s"'),
        ("a.py", 'def f(hf_token: str | None = "%s", mode="fast"): ...'),
        ("a.py", 'password: str = field(repr=False, default="%s")'),
        ("a.py", 'api_key = os.getenv("K") or "%s"'),
        ("a.py", 'API_KEY = (\n    "%s"\n)'),
        ("a.py", 'credentials = {"user": "ada", "hf": "%s"}'),
        ("a.py", 'add_argument(\n    "--wandb-api-key", "-k", help="a key (yours)",\n    default="%s",\n)'),
        ("a.py", 'flags.DEFINE_string("api_key", "%s", "help")'),
        ("a.py", 'subprocess.run(["wandb", "login", "%s"])'),
        ("a.sh", "wandb login --relogin --host https://example.invalid %s"),
        ("a.sh", "huggingface-cli login --token %s"),
        ("a.sh", "export KEY=${WANDB_API_KEY:-%s}"),
        ("a.yaml", "\ufeffpassword: %s\r\n"),
        ("a.yaml", "api_keys:\n- %s\nseeds:\n- first"),
        ("a.yaml", "api_keys: [%s]"),
        ("a.yaml", "api_key: >-\n  %s\nname: mine"),
        ("a.yaml", "credentials:\n  user: ada\n  hub:\n    hf: '%s'\nname: mine"),
        ("a.yaml", "wandb:\n  project: p\n  key: %s  # mine"),
        ("a.json", '{"api_key": "%s"}'),
        ("a.ipynb", r'"hf_token = \"%s\"\n",'),
        ("a.sh", "export HF_TOKEN=%s"),
        ("a.sh", "python a.py --api-key %s --lr 3"),
        ("requirements.txt", "lib @ git+https://ada:%s@example.invalid/lib.git"),
        ("log.txt", "['a.py', '--hf-token', '%s']"),
        ("log.txt", "Authorization: Bearer %s"),
        ("a.py", 'KEY = """-----BEGIN PRIVATE KEY-----%s-----END PRIVATE KEY-----"""'),
    ],
)
def test_a_secret_in_a_file_is_masked_and_can_be_put_back(name, line):
    text = line % (f"\n{KEY * 3}\n{KEY}\n" if "PRIVATE" in line else KEY * 2)
    for mark, encoding in [("", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"), ("\ufeff", "utf-32-le")]:
        whole, stored = ((mark + each).encode(encoding) for each in (text, line % MASK))
        assert redact_bytes(whole, name) == stored
        assert refilled(stored, whole) == whole


@given(st.binary(max_size=12), st.sampled_from([b"", b"\xff\xfe", b"\xfe\xff", b"\0\0", b"a\0"]))
def test_a_binary_file_changes_only_where_it_has_a_secret(middle, start):
    data = start + middle + b'\napi_key = "%s"'
    assert redact_bytes(start + middle) == start + middle
    assert redact_bytes(data.replace(b'"%s"', b'"madeUp1"')) == data.replace(b'"%s"', b'"********"')


def test_stars_that_the_author_wrote_are_not_filled_in():
    whole = f'print("{MASK}")\nprint("training")\nAPI_KEY = "{KEY}"\n'.encode()
    stored = redact_bytes(whole, "a.py")
    as_written = describe_masking(whole, stored, "a.py")["as_written"]
    for live in (whole, whole.replace(MASK.encode(), b"edited")):
        assert refilled(stored, live, as_written) == whole
    assert refilled(stored, stored, as_written) is None


def test_code_that_handles_secrets_is_left_alone():
    code = b"""
pwd = os.getcwd()
password = args.password2
login(password=password, api_key=os.environ["API_KEY"], token=token1234)
print("password: " + password + "!", 'api_key=' + key + '.')
parser.add_argument("--password", "-p", help="the password")
API_KEY = "OPENAI_API_KEY"
url = f"postgres://{user}:{password}@{host}"
if password == "x": pass
headers={"Authorization":"Bearer "+args.hf_token}
headers = {"Authorization": "Bearer %s" % token, "api_key": "Key {}".format(key)}
def connect(password: str, mode="fast", api_key: Optional[str] = None, kind: str = "plain"): ...
api_key: str = field(default_factory=str, metadata={"help": "yours"})
parser.add_argument("--api-key", help="the default is none"); parser.add_argument("--env", default="Hopper-v4")
api_keys = [first, second]
print("wandb login succeeded")
"""
    assert redact_bytes(code, "a.py") == code
    script = b'wandb login $KEY2\nA=${API_KEY:-}\nB=${API_KEY:?missing}\ncurl -H "Authorization: Bearer $TOKEN"\n'
    assert redact_bytes(script, "a.sh") == script


@given(st.text(st.characters(codec="utf-8", exclude_characters="*"), min_size=1, max_size=12))
def test_the_remotes_password_is_masked_in_every_spelling(middle):
    password = f"Zq9{middle}7Qz"
    keep_secret(password)
    for spelt in (password, quote(password), quote_plus(password), json.dumps(password), repr(json.dumps(password))):
        assert "Zq9" not in redact(f"before {spelt} after")
    assert params.to_json({"users": {password: 1}}) == {"users": {MASK: 1}}


_PIECES = st.sampled_from(["password", "api_key", "--token", "://", "u", ":", "=", "@", "'", '"', " ", "\n", "\\", KEY])
_TEXTS = st.lists(_PIECES, max_size=12).map("".join)
_JSON = st.recursive(
    _TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(_TEXTS, inner), max_leaves=8
)


@given(st.dictionaries(_TEXTS, _JSON, max_size=4))
def test_parameters_stored_in_the_clear_and_masked_later_equal_those_masked_at_once(values):
    masked = params.to_json(values)
    assert params.mask_stored(json.loads(json.dumps(values))) == masked == params.mask_stored(masked)
    assert bool(params.masked_keys(masked)) == (masked != values)


@given(st.permutations(range(5)), st.from_regex(r"[a-z][a-z0-9=]{0,12}X", fullmatch=True))
def test_a_masked_command_is_filled_in_from_arguments_in_any_order(order, secret):
    parts = [
        ["--hf-token", secret],
        [f"--api-key={secret}"],
        [f"+db.password={secret}"],
        [f"postgres://u:{secret}@h"],
        ["--url", f"redis://:{secret}@h"],
    ]
    command = ["python", "a.py", "--max-tokens", "5", *(word for part in parts for word in part), "--use_auth_token"]
    masked = mask_command(command)
    assert secret not in " ".join(masked)
    typed = [word for index in order for word in parts[index]]
    assert fill_command(masked, ["--lr", "3", *typed]) == [*command, "--lr", "3"]
    with pytest.raises(ConfigError, match="<secret>") as error:
        fill_command(masked, [word for index in order[1:] for word in parts[index]])
    assert str(error.value).endswith("-- " + " ".join(parts[order[0]]).replace(secret, "<secret>"))
