import csv
import hashlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from helpers import make_columns, neorl_arrays, write_hdf5
from offbeat import OffbeatError, load_dataset
from offbeat.components.data.readers import download, transfer
from offbeat.components.envs.tasks import BENCHMARKS

NAME = "hopper-medium-v2"


class Handler(BaseHTTPRequestHandler):
    """Answers as `server.behaviour` says for the host. A list has an entry for each request."""

    def do_GET(self):
        host = self.path.split("/")[1]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append(host)
        self.server.starts.append(start)
        behaviour, content = self.server.behaviour[host], self.server.content
        if isinstance(behaviour, list):
            behaviour = behaviour.pop(0)
        if behaviour in ("missing", "busy"):
            return self.send_error(404 if behaviour == "missing" else 503)
        if start >= len(content):
            return self.send_error(416)
        time.sleep({"slow": 0.2, "silent": 1.5}.get(behaviour, 0))
        if behaviour == "silent":
            return None
        is_whole = behaviour.endswith("no ranges")
        body = (content[::-1] if behaviour == "wrong" else content)[0 if is_whole else start :]
        self.send_response(200 if is_whole else 206)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if behaviour.startswith(("cut", "stall")) else body)
        return time.sleep(1.5 if behaviour == "stall" else 0)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content = write_hdf5(tmp_path / "served.hdf5", make_columns("...T")).read_bytes()
        server.behaviour, server.requests = {"official": "good", "mirror": "good"}, []
        server.starts, server.file = [], tmp_path / "d4rl" / "hopper_medium-v2.hdf5"
        root, digest = f"http://127.0.0.1:{server.server_port}", hashlib.sha256(server.content)
        entry = download.Download(
            f"{root}/official/{server.file.name}",
            len(server.content),
            f"sha256:{digest.hexdigest()}",
        )
        monkeypatch.setitem(download.catalogue(), NAME, entry)
        monkeypatch.setattr(download, "MIRROR", f"{root}/mirror/")
        monkeypatch.setattr(transfer, "TIMEOUT", (1, 1))
        monkeypatch.setattr(transfer, "PAUSES", (0, 0))
        monkeypatch.setattr(transfer, "CHUNK_BYTES", 50)
        monkeypatch.setenv("D4RL_DATASET_DIR", str(server.file.parent))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_file_is_fetched_once_with_progress_and_known_by_its_checksum(server, capsys):
    first, again, by_path = load_dataset(NAME), load_dataset(NAME), load_dataset(server.file)
    assert server.requests == ["official"]
    assert first.source == again.source == by_path.source
    assert (len(first), first.source.name, first.source.kind) == (4, NAME, "d4rl")
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["missing", "wrong", "silent"])
def test_the_mirror_is_second_choice(server, fault):
    server.behaviour["official"] = fault
    assert download.fetch(NAME).read_bytes() == server.content
    assert server.requests == ["official", "mirror"]


@pytest.mark.parametrize(
    ("answers", "starts"),
    [
        (["cut", "cut", "cut", "cut", "good"], [0, 100, 200, 300, 400]),  # more than the pauses
        (["stall", "good"], [0, 100]),
        (["busy", "busy", "good"], [0, 0, 0]),
        (["cut", "no ranges"], [0, 100]),
    ],
)
def test_a_broken_download_is_retried_from_where_it_stopped(server, answers, starts):
    server.behaviour["official"] = list(answers)
    assert download.fetch(NAME).read_bytes() == server.content
    assert (server.starts, set(server.requests)) == (starts, {"official"})


@pytest.mark.parametrize("fault", ["busy", "cut, no ranges"])
def test_retries_that_bring_no_new_bytes_end(server, fault):
    server.behaviour["official"] = fault
    assert download.fetch(NAME).read_bytes() == server.content
    assert server.requests == ["official"] * 3 + ["mirror"]


def test_the_next_command_resumes(server):
    server.behaviour = {"official": ["cut", "missing", "good"], "mirror": "missing"}
    with pytest.raises(OffbeatError, match="resumes after 100 bytes"):
        download.fetch(NAME)
    assert download.fetch(NAME).read_bytes() == server.content
    assert server.starts == [0, 100, 100, 100]


@pytest.mark.parametrize(("leftover", "count"), [("whole", 1), ("wrong", 2), ("too long", 2)])
def test_bytes_that_were_left_behind_are_checked(server, leftover, count):
    content = {"whole": server.content, "wrong": b"<html>", "too long": server.content * 2}
    server.file.parent.mkdir()
    server.file.with_name(f".{server.file.name}.partial").write_bytes(content[leftover])
    assert download.fetch(NAME).read_bytes() == server.content
    assert server.requests == ["official"] * count


def test_a_host_that_never_answered_is_not_retried(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer.time, "sleep", lambda _: pytest.fail("it waited to try again"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(OffbeatError, match="ConnectionError"):
            transfer.transfer(f"http://127.0.0.1:{closed.getsockname()[1]}/", tmp_path / "file")


def test_failure_leaves_nothing_and_says_what_to_put_where(server):
    server.behaviour = {"official": "missing", "mirror": "wrong"}
    with pytest.raises(OffbeatError, match=r"(?s)HTTP 404.*wrong checksum") as error:
        load_dataset(NAME)
    assert f"put it at {server.file}" in str(error.value)
    assert not [path for path in server.file.parent.iterdir() if path.suffix != ".lock"]


def test_seeds_that_start_together_download_once(server):
    server.behaviour["official"] = "slow"
    with ThreadPoolExecutor(4) as pool:
        contents = list(pool.map(lambda _: download.fetch(NAME).read_bytes(), range(4)))
    assert contents == [server.content] * 4
    assert server.requests == ["official"]


def test_d4rls_own_folder_is_reused_but_never_trusted_or_overwritten(server, tmp_path, monkeypatch):
    monkeypatch.delenv("D4RL_DATASET_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / ".d4rl" / "datasets" / server.file.name
    path.parent.mkdir(parents=True)
    path.write_bytes(server.content)
    assert load_dataset(NAME).source.path == path
    other = write_hdf5(path, make_columns(".T")).read_bytes()
    with pytest.raises(OffbeatError, match="is not D4RL's hopper-medium-v2"):
        load_dataset(NAME)
    assert (path.read_bytes(), server.requests) == (other, [])


def test_every_task_has_its_published_address_and_checksum(shared):
    rows = csv.DictReader((shared / "downloads.csv").read_text().splitlines())
    published = {row["dataset"]: (row["url"], row["checksum"]) for row in rows}
    catalogue = download.catalogue()
    ours = {name: (d.url, d.checksum) for name, d in catalogue.items() if d.publisher != "NeoRL-2"}
    assert ours == published
    assert catalogue.keys() == {name for own in BENCHMARKS.values() for name in own.datasets}


def test_neorl_has_one_host_and_an_md5(server, monkeypatch):
    np.savez("served.npz", **neorl_arrays(300))
    server.content, name = Path("served.npz").read_bytes(), "Hopper-v3-low"
    url = f"http://127.0.0.1:{server.server_port}/official/hopper.npz"
    entry = download.Download(url, None, f"md5:{hashlib.md5(server.content).hexdigest()}")
    monkeypatch.setitem(download.catalogue(), name, entry)
    server.behaviour["official"] = "wrong"
    with pytest.raises(OffbeatError, match="wrong checksum"):
        load_dataset(name)
    server.behaviour["official"] = "good"
    source = load_dataset(name).source
    assert (source.kind, source.task, server.requests) == ("neorl", name, ["official"] * 2)


@pytest.fixture
def neorl2_server(server, tmp_path, monkeypatch):
    """Serves an invented file as DMSD's, to a user whose home is empty."""
    np.savez("served.npz", **make_columns("...x", successors=True))
    server.content = Path("served.npz").read_bytes()
    url = f"http://127.0.0.1:{server.server_port}/official/DMSD-train.npz"
    entry = download.Download(
        url, len(server.content), download.checksum(Path("served.npz"), "sha256")
    )
    monkeypatch.setitem(download.catalogue(), "DMSD", entry)
    monkeypatch.setenv("HOME", str(tmp_path))
    return server


def test_neorl2_has_one_host(neorl2_server):
    neorl2_server.behaviour["official"] = ["wrong", "good"]
    with pytest.raises(OffbeatError, match=r"(?s)wrong checksum.*Get DMSD-train\.npz"):
        load_dataset("DMSD")
    source = load_dataset("DMSD").source
    assert (source.kind, source.task) == ("neorl2", "DMSD")
    assert source.path == download.dataset_folder() / "DMSD-train.npz"
    assert neorl2_server.requests == ["official"] * 2


@pytest.mark.parametrize("is_whole", [True, False])
def test_the_neorl2_packages_copy_is_used_only_if_it_is_whole(neorl2_server, tmp_path, is_whole):
    theirs = tmp_path / ".neorl2" / "datasets" / "DMSD-train.npz"
    theirs.parent.mkdir(parents=True)
    content = neorl2_server.content if is_whole else neorl2_server.content[:100]
    theirs.write_bytes(content)
    path = download.fetch("DMSD")
    assert (path.read_bytes(), theirs.read_bytes()) == (neorl2_server.content, content)
    assert (path == theirs, neorl2_server.requests) == (is_whole, [] if is_whole else ["official"])
