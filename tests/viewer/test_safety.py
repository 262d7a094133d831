import http.client
import pickle
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import numpy
import psutil
import pytest

import rla
from tests.analysis.building import OldRun, cli, logged
from tests.support import PASSWORD, files_under
from tests.viewer.asking import TOKEN, Viewer
from tests.viewer.browsing import serve

PRIVATE = "not-for-the-page"


def test_the_server_listens_on_loopback_with_a_new_token_each_time(project):
    logged({0: 1})
    (process, url), (_, other) = serve(project, "--where", "y > 0"), serve(project)
    address = urlsplit(url)
    assert address.fragment == "where=y+%3E+0" and len(address.path) > 32
    listening = [each.laddr for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", address.port)]

    def status(path, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", address.port)
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status

    assert status(address.path) == status(f"{address.path}api/table") == 200
    assert status(urlsplit(other).path) == status(address.path, Host="other.invalid") == 403
    assert "Choose another with --port" in cli("view", "--port", address.port, status=1).stderr


def test_every_route_needs_the_token_and_a_loopback_host_and_only_reads():
    logged({0: 1})
    client = Viewer().client
    for path in ("", "api/table", "report.html", "media", "plotly.min.js", "static/base.css", "nothing"):
        for start in ("", "/wrong", f"/{TOKEN[:-1]}", f"/{TOKEN}x", "/é"):
            response = client.get(f"{start}/{path}")
            assert response.status_code == 403 and TOKEN not in f"{response.headers}{response.text}"
        for host in ("other.invalid", "localhost.other.invalid", "127.0.0.1.invalid:80", "localhost@other.invalid"):
            assert client.get(f"/{TOKEN}/{path}", headers={"Host": host}).status_code == 403
        assert client.post(f"/{TOKEN}/{path}").status_code in (404, 405)
    for host in ("localhost:9000", "LOCALHOST", "127.0.0.1:1", "[::1]:7520"):
        response = client.get(f"/{TOKEN}/", headers={"Host": host})
        assert response.status_code == 200 and "Set-Cookie" not in response.headers
        assert "default-src 'none'; script-src 'self';" in response.headers["Content-Security-Policy"]


def furnished(word):
    """A run with `word` in every kind of file."""
    with rla.start("task", {word: word}, config={"LOG_USED": ["log"]}) as run:
        run.log({word: 1})
        rla.logger.info(word)
        run.log_image(word, numpy.zeros((2, 2), "uint8"))
        with rla.profiler.region(word):
            (run.checkpoint_dir / f"{word}-1.pt").touch()
    (run.code_dir / "train.py").write_text(word)
    (run.log_dir / "notes.json").write_text(f'{{"note": "{word}"}}')
    (run.log_dir / "system.jsonl").write_text(f'{{"time-step":0,"timestamp":1,"{word}":1}}\n')
    return rla.runs("runs")[-1]


def test_no_link_leads_out_of_the_root_whether_made_before_or_after_the_start(tmp_path):
    plain, run = furnished("plain"), furnished("linked")
    private = furnished(PRIVATE)
    assert Viewer().everything(plain, private).count(PRIVATE) > 20
    files = ("run.json", "metrics.jsonl", "notes.json", "log.txt", "system.jsonl", "timing.json")
    links = {}
    for kind in ("log_dir", "code_dir", "results_dir", "checkpoint_dir"):
        links[getattr(run, kind)] = getattr(private, kind).rename(tmp_path / kind)
    links |= {run.log_dir / name: tmp_path / "log_dir" / name for name in files}
    links[run.code_dir / "train.py"] = tmp_path / "code_dir/train.py"
    links[run.results_dir / "0-linked.png"] = tmp_path / f"results_dir/0-{PRIVATE}.png"
    for link, target in links.items():
        (started_before := Viewer()).ask("table")
        link.rename(tmp_path / "aside")
        link.symlink_to(target)
        for viewer in (started_before, Viewer()):
            assert PRIVATE not in viewer.everything(plain, run), link
            assert not viewer.ask("curves", metric=PRIVATE)["lines"]
            if "results" in link.parts or link == run.log_dir:
                assert viewer.get("media", run=run, name="0-linked.png").status_code == 404
                assert viewer.get("media", run=run, name=f"0-{PRIVATE}.png").status_code == 404
        if link == run.log_dir:
            assert "Move it inside" in viewer.ask("root")["problems"][0]
        link.unlink()
        (tmp_path / "aside").rename(link)


def test_a_root_that_is_itself_a_link_opens():
    logged({0: 1})
    Path("shortcut").symlink_to("runs")
    assert Viewer("shortcut").ask("curves", metric="y")["lines"][0]["center"] == [1]


def test_no_name_reaches_another_file(tmp_path):
    run, viewer = furnished("plain"), Viewer()
    shutil.copy(run.results_dir / "0-plain.png", outside := tmp_path / "private.png")
    (run.results_dir / "folder").symlink_to(tmp_path)
    (run.results_dir / "model.pkl").touch()
    climbing = "../" * 30 + str(outside)[1:]
    for name in (str(outside), climbing, "folder/private.png", "model.pkl", "", "\0.png", "x" * 5000 + ".png"):
        assert viewer.get("media", run=run, name=name).status_code == 404
        assert "has no file" in viewer.ask("source", run=run, name=name)["error"]
        assert "There is no run" in viewer.ask("about", run=name)["error"]
        assert viewer.ask("log", run=run, rank=name) == viewer.ask("log", run=run)
    assert viewer.get("static/../app.py").status_code == viewer.get("static/%2e%2e/app.py").status_code == 404
    assert [key["key"] for key in viewer.ask("media", run=run)["keys"]] == ["plain"]


def test_a_stored_svg_is_sandboxed_and_html_is_not_served():
    run, viewer = furnished("plain"), Viewer()
    for name in ("a.svg", "a.html"):
        (run.results_dir / name).write_text("<script>alert(1)</script>")
    assert viewer.get("media", run=run, name="a.svg").headers["Content-Security-Policy"].startswith("sandbox;")
    assert viewer.get("media", run=run, name="a.html").status_code == 404


def test_no_password_is_shown():
    old = OldRun(f"time-step,y,said\n0,1,{PASSWORD}\n", label=f" host &key={PASSWORD}")
    old.pickled({"url": f"ftp://me:{PASSWORD}@host", "lr": 1})
    (old.log / "log.txt").write_text(f"signing in with {PASSWORD}\n")
    (old.folder("code") / "config.yaml").write_text(f"password: {PASSWORD}\n")
    config = {"LOG_USED": ["log"], "REMOTE_SETTING": {"password": PASSWORD + "!"}}
    with pytest.raises(ValueError), rla.start("task", {"config": config}, config=config) as run:
        rla.logger.info(config)
        raise ValueError(config)
    (run.code_dir / "train.py").touch()
    shown = Viewer().everything(*rla.runs("runs"))
    assert "signing in with" in shown and "config.yaml" in shown and "ValueError" in shown
    assert PASSWORD not in shown


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


def test_looking_runs_no_pickle_and_changes_no_run():
    old = OldRun("time-step,y\n0,1\n").pickled({"lr": 0.5, "trap": Trap()})
    (old.folder("checkpoint") / "checkpoint-3.pt").write_bytes(pickle.dumps(Trap()))
    with rla.start("task") as run:
        run.track(state={"a": 1})
        run.checkpoint(wait=True)
    for file in Path("runs").glob("*/task/**/*.pkl"):
        file.write_bytes(pickle.dumps(Trap()))
    before = files_under("runs")
    Viewer().everything(*rla.runs("runs"))
    about = Viewer().ask("about", run=old.stored)
    assert ["lr", 0.5] in about["params"] and about["checkpoints"][0][:2] == ["checkpoint", 3]
    assert not Path("sprung").exists()
    assert {name: data for name, data in files_under("runs").items() if ".rla-cache" not in name} == before
    pickle.loads(pickle.dumps(Trap()))
    assert Path("sprung").exists()
