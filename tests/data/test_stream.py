"""Packing, and the ordered stream of rows."""

import functools
import http.server
import io
import shutil
import tarfile
import threading
from collections import Counter
from contextlib import closing, contextmanager

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_run, metrics, refusal, site_file, tiny_task, train_tiny

import dstrain
from dstrain.base.variables import DATA_URLS
from dstrain.data.packing import RowShape, pack
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.stream import Cursor, RowStreams
from dstrain.training.feed import Feed


def pairs_of(block):
    return list(zip(*(map(tuple, side.to_lists()) for side in block), strict=True))


def streams_of(data, rows, width, cursors, seed=1):
    shape = RowShape(rows, (width, width), (width, width))
    return RowStreams(PreparedCorpus(data), "train", lambda block: block, shape, seed, cursors)


@given(
    st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), max_size=200),
    st.integers(1, 200),
    st.integers(1, 200),
)
def test_rows_never_overflow_unless_one_pair_does(pairs, source_width, target_width):
    lengths = np.array(pairs, np.int64).reshape(-1, 2)
    rows = pack(lengths, (source_width, target_width), np.random.default_rng(0))
    assert len(rows) == len(pairs) and set(rows) == set(range(len(set(rows))))
    for row in set(rows):
        inside = lengths[rows == row]
        assert len(inside) == 1 or (inside.sum(0) <= (source_width, target_width)).all()


def test_padding_is_under_three_percent_on_natural_lengths():
    rng = np.random.default_rng(0)
    source = rng.lognormal(3, 0.5, 1500)
    lengths = np.stack([source, source * rng.lognormal(0.2, 0.2, 1500)], 1).astype(int) + 1
    shape = RowShape.fit(4096, len(lengths), lengths.sum(0), lengths.max(0))
    updates = (pack(lengths, shape.capacities, rng).max() + 1) / shape.rows
    assert 1 - lengths.sum() / (updates * sum(shape.padded_sizes(shape.rows))) < 0.03


@given(rows=st.integers(1, 9), width=st.integers(30, 300), epoch=st.integers(0, 10**6))
def test_an_epoch_holds_every_pair_once(data, rows, width, epoch):
    seen = Counter()
    for stream in range(rows):
        one = streams_of(data, rows, width, {stream: Cursor(epoch)})
        while one.cursors[stream].epoch == epoch:
            seen.update(pairs_of(one.next_row(stream)))
    assert seen == Counter(pairs_of(PreparedCorpus(data).read_split("train")))


@given(rows=st.integers(1, 6), steps=st.integers(0, 250), seed=st.integers(0, 99))
def test_a_lane_resumes_from_its_cursor_on_any_rank(data, rows, steps, seed):
    whole = streams_of(data, rows, 60, dict.fromkeys(range(rows), Cursor()), seed)
    for _ in range(steps):
        for stream in whole.cursors:
            whole.next_row(stream)
    alone = {
        stream: streams_of(data, rows, 60, {stream: cursor}, seed)
        for stream, cursor in whole.cursors.items()
    }
    for _ in range(3):
        for stream in whole.cursors:
            assert pairs_of(alone[stream].next_row(stream)) == pairs_of(whole.next_row(stream))


def test_seeds_and_epochs_give_other_rows(data):
    firsts = [
        streams_of(data, 2, 200, {0: Cursor(epoch)}, seed).next_row(0)
        for seed in (1, 2)
        for epoch in (0, 1)
    ]
    assert len({frozenset(pairs_of(row)) for row in firsts}) == 4


@pytest.mark.parametrize("tokens", [200, 1100, 3000])
def test_updates_have_one_shape_and_the_tokens_asked_for(data, tokens):
    task = tiny_task(data, {"train.tokens_per_update": tokens})
    objective = task.new_objective()
    shape = task.row_shape(objective)
    with closing(Feed(task, objective, shape, range(shape.rows), shape.rows)) as feed:
        batches = [next(feed).batches[0] for _ in range(40)]
    assert len({tuple(len(side.tokens) for side in batch.inputs) for batch in batches}) == 1
    assert np.mean([batch.counts.tokens for batch in batches]) == pytest.approx(tokens, rel=0.05)


def test_shards_are_ordinary_webdataset_tars(data):
    samples = list(
        webdataset.WebDataset([str(data / "train-00000.tar")], shardshuffle=False).decode()
    )
    assert [len(sample["lengths0.npy"]) for sample in samples] == [1000, 1000, 500]
    stored = PreparedCorpus(data).read_block("train", 1)[1].tokens
    assert (samples[1]["tokens1.npy"] == stored).all()


def flip_a_token(path):
    with tarfile.open(path) as shard:
        place = shard.getmember("00000001.tokens0.npy").offset_data + 500
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "altered": flip_a_token,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:50_000]),
    "missing": lambda path: path.unlink(),
}


class WholeFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.requests.append(self.path)


class Ranges(WholeFiles):
    def do_GET(self):
        if "Range" not in self.headers:
            return super().do_GET()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with open(self.translate_path(self.path), "rb") as file:
            content = file.read()[first : last + 1]
        self.send_response(206 if content else 416)
        self.end_headers()
        return self.wfile.write(content)


class BreaksOff(WholeFiles):
    """Every other body, whose length is announced."""

    def copyfile(self, source, output):
        self.server.bodies = getattr(self.server, "bodies", 0) + 1
        output.write(source.read(100 if self.server.bodies % 2 else -1))


class BreaksOffUnannounced(Ranges):
    def end_headers(self):
        super().end_headers()
        if "Range" in self.headers and len(self.server.requests) % 2:
            self.wfile = io.BytesIO()


@contextmanager
def serving(folder, handler):
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(handler, directory=folder)
    ) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server, f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("handler", [WholeFiles, Ranges, BreaksOff, BreaksOffUnannounced])
def test_training_over_http_equals_training_from_a_folder(data, tmp_path, handler):
    train_tiny(data, tmp_path / "folder")
    with serving(data, handler) as (server, address):
        train_tiny(f"http://reader:secret@{address}/?signature=secret", tmp_path / "http")
    assert_same_run(tmp_path / "http", tmp_path / "folder")
    assert "secret" not in (tmp_path / "http" / "run.json").read_text()
    if handler is WholeFiles:
        assert server.requests.count("/train-00000.tar?signature=secret") == 1


def test_a_job_gets_the_password_that_its_script_lacks(data, tmp_path, monkeypatch, capfd):
    submitted = []
    monkeypatch.setattr(
        "dstrain.cluster.submission.slurm_command",
        lambda *words, **options: submitted.append((words, options)) or "",
    )
    site = site_file(tmp_path, sbatch=["--export=NONE"])
    with serving(data, WholeFiles) as (server, address):
        url = f"http://reader:secret@{address}/?signature=secret"
        shown = train_tiny(url, tmp_path / "run", slurm=site, dry_run=True)
        train_tiny(url, tmp_path / "run", slurm=site)
        words, options = submitted[0]
        assert "secret" not in str([shown, words, options["text"], capfd.readouterr()])
        assert f"--export={DATA_URLS}" in words
        monkeypatch.setenv(DATA_URLS, options["variables"][DATA_URLS])
        server.requests.clear()
        next(dstrain.show(f"http://{address}"))
        assert all(path.endswith("?signature=secret") for path in server.requests)
    for bad in (f"http://reader:secret/x@{address}", f"ftp://reader:secret@{address}"):
        assert "secret" not in refusal(capfd, "show", bad)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_shard_is_named(data, tmp_path, damage):
    copy = shutil.copytree(data, tmp_path / "data")
    DAMAGE[damage](copy / "train-00000.tar")
    with pytest.raises(dstrain.UserError, match=r"train-00000\.tar is"):
        train_tiny(copy, tmp_path / "run")
    assert not (tmp_path / "run" / "summary.json").exists()
    with (
        serving(copy, WholeFiles) as (_, address),
        pytest.raises(dstrain.UserError, match=r"train-00000\.tar is"),
    ):
        list(dstrain.show(f"http://{address}"))


def test_max_epochs_counts_passes_over_the_corpus(data, tmp_path):
    result = train_tiny(data, tmp_path, {"train.max_steps": None, "train.max_epochs": 0.25})
    epochs = metrics(tmp_path, "epoch")
    assert result["stopped_by"] == "max_epochs"
    assert epochs[-2] < 0.25 <= epochs[-1]
