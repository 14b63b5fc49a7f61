import json
import random

import pytest
from support import read_pairs, refusal, run_cli

import dstrain
from dstrain.commands.filtering import Filtering


@pytest.fixture(scope="module")
def noisy(text, data, tmp_path_factory):
    """A corpus of two blocks in which every fifth pair is spoilt, and the spoilt pairs."""
    folder, draw = tmp_path_factory.mktemp("noisy"), random.Random(1)
    pairs = list(dict(read_pairs(text / "train")).items())
    dev, train, spoilt = pairs[:150], pairs[150:1350], set()
    for at in range(0, len(train), 5):
        source, target = train[at]
        train[at] = source, draw.choice(pairs)[1] if at % 2 else target[: len(target) // 2]
        spoilt.add(train[at])
    for name, rows in (("train", train), ("dev", dev)):
        (folder / f"{name}.tsv").write_text("".join(f"{x}\t{y}\n" for x, y in rows), "utf-8")
    splits = {name: folder / f"{name}.tsv" for name in ("train", "dev")}
    dstrain.prepare(out=folder / "data", src="zh", tgt="ja", vocab=data, tag="<bt>", **splits)
    return folder / "data", spoilt


def pairs_of(data):
    return {(source.removeprefix("<bt>"), target) for source, target in dstrain.show(data)}


def test_it_finds_the_cut_and_shows_what_it_dropped(noisy, trained, tmp_path):
    data, spoilt = noisy
    manifest = dstrain.filter(trained, data=data, out=tmp_path)
    before, kept = pairs_of(data), pairs_of(tmp_path)
    assert len(kept & spoilt) < 0.1 * len(before & spoilt)
    assert len(before - spoilt - kept) < 0.03 * len(before - spoilt)
    assert set(dstrain.show(tmp_path)) < set(dstrain.show(data))
    assert list(dstrain.show(tmp_path, "dev")) == list(dstrain.show(data, "dev"))
    assert {(x, y) for _, x, y in manifest.settings["dropped_samples"]} < before - kept
    counts = manifest.counts["train"]
    assert (
        counts["read"] - len(kept)
        == counts["misaligned"] + counts["source_cut"] + counts["target_cut"]
    )


@pytest.mark.slow
def test_a_share_is_kept_alike_after_a_resume_on_two_ranks(noisy, trained, tmp_path, monkeypatch):
    data, _ = noisy
    whole = dstrain.filter(trained, data=data, out=tmp_path / "whole", keep=0.5)
    assert whole.splits["train"].sentences == round(whole.counts["train"]["read"] / 2)
    result = Filtering._result
    monkeypatch.setattr(Filtering, "_result", lambda self, at: result(self, [0][at]))
    with pytest.raises(IndexError):
        dstrain.filter(trained, data=data, out=tmp_path / "resumed", keep=0.5)
    flags = "--data", data, "--out", tmp_path / "resumed", "--keep", 0.5, "--nproc", 2
    done = run_cli("filter", trained, *flags)
    assert "1 of 2 blocks are left" in done.stderr and done.stdout.count("Some dropped") == 1
    assert (
        json.loads((tmp_path / "resumed" / "manifest.json").read_text())["splits"]
        == (json.loads((tmp_path / "whole" / "manifest.json").read_text())["splits"])
    )


def test_refusals_write_nothing(noisy, data, trained, tmp_path, capfd):
    words = "filter", trained, "--out", tmp_path / "out", "--data"
    assert "is a share" in refusal(capfd, *words, noisy[0], "--keep", "80")
    assert "12 dev pairs" in refusal(capfd, *words, data)
    assert not (tmp_path / "out").exists()
