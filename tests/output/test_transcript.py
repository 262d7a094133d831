"""From printed bytes to the lines of the file."""

import io
import os
import random

import pytest
from rich.console import Console
from rich.live import Live
from tqdm import tqdm

from rla.runtime.output import transcript
from rla.runtime.output.screen import MAX_ROW, Screen
from rla.runtime.output.transcript import Transcript
from rla.text.redaction import learn

KEY = "a1b2c3d4e5f6g7h8"
PEM = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n" * 3 + "Zm9v==\n-----END PRIVATE KEY-----\n"


def transcribed(tmp_path, *writes):
    """A write is bytes for the first stream, or a stream's number and its bytes."""
    file, written = tmp_path / "output.log", Transcript()
    written.open(0, os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    for write in writes:
        written.feed(*(write if isinstance(write, tuple) else (1, write)))
    assert written.close(0) == 0
    return file.read_bytes()


@pytest.mark.parametrize(
    ("printed", "kept"),
    [
        ("a\n\nb", "a\n\nb\n"),
        ("a\r\nb\r\n", "a\nb\n"),
        ("\r10%\r20%\r100%\ndone\n", "100%\ndone\n"),
        ("\x1b[1;31mré\x1b[0md \x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\x1b(B\n", "réd link\n"),
        ("1/2\b\b\b2/2\n", "2/2\n"),
        ("status\r\x1b[Kline\nstatus\r\x1b[K", "line\n"),
        ("a\n\x1b[H\x1b[2Jb\n\x1b[H\x1b[2Jc\n", "a\nb\nc\n"),
        (f"key {KEY}.\n", "key ********.\n"),
        (f"{KEY[:5]}\x1b[1m{KEY[5:]}", "********\n"),
        ("Config(api_key='never-seen-1234')\n", "Config(api_key='********')\n"),
        ("first-line-of-9\nsecond-line-of-9\n", None),
        (PEM + "abcdefghijklmnopqrstuvwxyz\n", None),
    ],
)
def test_the_lines_do_not_depend_on_how_the_writes_were_split(tmp_path, printed, kept):
    learn([KEY, "first-line-of-9\nsecond-line-of-9"])
    data = printed.encode()
    splits = [[data[:cut], data[cut:]] for cut in range(len(data))] + [[bytes([byte]) for byte in data]]
    for writes in splits:
        text = transcribed(tmp_path, *writes).decode()
        if kept:
            assert text == kept
        else:
            assert "********" in text and not any(part in text for part in ("line-of", "MIIE", "Zm9v"))
            assert ("abcdefghijklmnopqrstuvwxyz" in text) == printed.startswith(PEM)


def test_another_stream_cannot_split_a_secret_and_any_bytes_are_kept(tmp_path):
    learn([KEY])
    writes = [KEY[:8].encode(), (2, b"\xff\x00 odd\n"), KEY[8:].encode() + b"\n"]
    assert transcribed(tmp_path, *writes) == b"\xff\x00 odd\n********\n"


def test_an_endless_line_is_written_in_pieces_that_cut_no_secret(tmp_path):
    learn([KEY])
    line = f"{KEY} password='hunter2-x9' ".encode() * 12_000
    file, written = tmp_path / "output.log", Transcript()
    written.open(0, os.open(file, os.O_WRONLY | os.O_CREAT))
    for start in range(0, len(line), 4001):
        written.feed(1, line[start : start + 4001])
    assert file.stat().st_size > MAX_ROW
    written.close(0)
    assert file.read_bytes() == b"******** password='********' " * 12_000 + b"\n"


def test_any_codes_in_any_order_are_taken(tmp_path):
    parts = [*"\r\n\b\x1b[]AKJH;9 x", "\x1b[A", "\x1b[999999999A", "\x1b[999B", "\x1b[2K", "\x1b[J", "\x1b[1G"]
    noise = random.Random(0)
    for _ in range(50):
        writes = ["".join(noise.choices(parts, k=20)).encode() for _ in range(10)]
        assert b"the end\n" in transcribed(tmp_path, *writes, b"\n\nthe end\n")


class Terminal(io.StringIO):
    """Feeds a screen, by a clock that the test moves."""

    def __init__(self):
        super().__init__()
        self.screen, self.now, self.kept = Screen(), 0.0, ""

    def write(self, text):
        self.kept += self.screen.feed(text, self.now)

    def lines(self):
        return [line.strip() for line in (self.kept + self.screen.rest).splitlines() if line.strip()]


@pytest.mark.parametrize("count", [1, 2])
def test_bars_leave_a_state_a_minute(count):
    terminal = Terminal()
    options = {"file": terminal, "mininterval": 0, "miniters": 1, "bar_format": "{desc} {n}"}
    bars = [tqdm(total=1200, desc=f"bar{place}", position=place, **options) for place in range(count)]
    for step in range(1200):
        terminal.now = step / 2
        for bar in bars:
            bar.update()
    assert f"bar{count - 1} 11" in terminal.kept  # before its end, for `rla tail`
    for bar in bars:
        bar.close()
    assert 10 * count <= len(terminal.lines()) <= 14 * count
    assert {f"bar{place} 1200" for place in range(count)} <= set(terminal.lines())


def test_lines_printed_above_a_live_display_are_all_kept():
    terminal = Terminal()
    console = Console(file=terminal, force_terminal=True, _environ={"TERM": "xterm"})
    with Live("top\nmiddle\nbottom", console=console, auto_refresh=False) as live:
        for step in range(100):
            live.update(f"top {step}\nmiddle\nbottom", refresh=True)
            if step % 10 == 0:
                console.print(f"message {step}")
    messages = [line for line in terminal.lines() if line.startswith("message")]
    assert messages == [f"message {step}" for step in range(0, 100, 10)]
    assert terminal.lines()[-3:] == ["top 99", "middle", "bottom"] and len(terminal.lines()) < 17
    terminal.now = 11
    terminal.write("later\n")
    assert terminal.kept.endswith("bottom\nlater\n")


def test_a_full_file_gets_only_the_end_of_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(transcript, "MAX_FILE_BYTES", 100)
    monkeypatch.setattr(transcript, "MAX_WAITING_BYTES", 20)
    lines = transcribed(tmp_path, *(b"line %04d\n" % number for number in range(1000))).decode().splitlines()
    assert lines[9] == "line 0009" and "this file is full" in lines[10]
    assert lines[11:] == ["[rla: 9,880 bytes of output are left out here.]", "line 0998", "line 0999"]


def test_a_key_is_masked_to_its_end_and_a_mention_of_one_masks_little(tmp_path):
    first, line, last = PEM.splitlines(keepends=True)[0], "MIIE" * 16 + "\n", "saved checkpoints/model/step100\n"
    writes = [first, *[line, "another writer\n"] * 50, *["epoch done\n"] * 10, last]
    kept = transcribed(tmp_path, *map(str.encode, writes)).decode()
    assert "MIIE" not in kept and kept.endswith(last)
