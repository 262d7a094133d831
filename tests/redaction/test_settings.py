"""What only resembles a secret is kept, or else masked with a word of warning."""

import random
import string
import uuid

import rla
from rla.store import archive, params
from rla.text.redaction import MASK, keep_secret
from rla.text.redaction.names import is_secret
from tests.analysis.building import logged
from tests.support import manifest

KEY = "m4deUp7key0nly9x2"
SETTINGS = """
    bins_256 bins256 internationalization uniform_bins_1024 gpt2-medium vq-vae-8x8 fast_tokenizer_v2 ViT-B/16
    HalfCheetahBulletEnv-v0 llama-3.1-8b-instruct lr=3e-4,bins=256 a2c_lstm_128 seq2seq_large fp16_e4m3 qwen2.5-7b
"""


def test_words_and_numbers_under_a_doubtful_name_are_stored():
    values = {"action_token": SETTINGS.split()}
    assert manifest(logged(**values))["params"] == values


def test_random_keys_under_a_doubtful_name_are_secrets():
    draw = random.Random(0)
    alphabets = ["0123456789abcdef", string.ascii_letters + string.digits, string.ascii_letters + string.digits + "-_"]
    keys = ["".join(draw.choices(alphabet, k=32)) for alphabet in alphabets for _ in range(300)]
    keys += [str(uuid.UUID(int=draw.getrandbits(128))) for _ in range(300)]
    assert [key for key in keys if not is_secret("token", key)] == []


def test_another_setting_under_a_doubtful_name_is_another_run(project):
    project.script("""
        run = rla.start("task", {"action_token": sys.argv[1]}, resume="auto")
        for step in run.steps(2, checkpoint_every=1):
            if step:
                os._exit(9)
    """)
    project.run("bins_256", status=9)
    project.run("bins_1024", status=9)
    assert {run.params["action_token"] for run in rla.runs(project.root)} == {"bins_256", "bins_1024"}


def test_only_what_a_doubtful_name_masks_is_warned_of():
    sure = {"api_key": KEY, "token": KEY, "password": 1234, "auth": "hf_" + "madeUp" * 6, "db": "pg://u:p@h"}
    doubtful = {"model": {"action_token": "x7Kq2mZp9"}, "argv": ["--token", "x8Kq2mZp9"]}
    warnings = []
    for values in (sure, sure | doubtful):
        params.warn_of_masked_settings(values, params.to_json(values), warnings.append)
    (warning,) = warnings
    assert warning.startswith("model.action_token, argv may") and "not compared" in warning and "rename" in warning


def test_logged_text_is_kept_unless_it_is_known_or_looks_like_a_key():
    kept = {"token": "internationalization", "secret": "crane", "password": "hunter2", "reply": '{"secret": "slate"}'}
    masked = {"db_password": "postgres", "api_key": KEY, "shaped": "hf_" + "madeUp" * 6, "echo": "madeUp1known"}
    with rla.start("task", {"password": "postgres", "hf_token": "madeUp1known"}) as run:
        run.log(kept | masked)
    last = {key: facts["last"] for key, facts in rla.runs("runs")[0].summary.items()}
    assert last == kept | dict.fromkeys(masked, MASK)


def test_a_password_that_is_a_plain_word_renames_only_the_key_that_it_is():
    keep_secret("minigrid")
    keep_secret(KEY)
    values = {"minigrid_size": 8, "env": {"minigrid_walls": 2}}
    with rla.start("task", values | {"users": {"minigrid": 1, f"{KEY}_a": 2}}) as run:
        run.log({"minigrid/return": 1, "minigrid": 2, f"{KEY}/a": 3})
    run = rla.runs("runs")[0]
    assert run.params == values | {"users": {MASK: 1, f"{MASK}_a": 2}}
    assert set(run.summary) == {"minigrid/return", MASK, f"{MASK}/a"}
    assert archive.unpack(archive.pack_params(values)) == values
    state = archive.unpack(archive.pack({"best": {"minigrid/return": "minigrid"}}))
    assert state == {"best": {"minigrid/return": MASK}}
