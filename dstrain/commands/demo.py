"""`dstrain demo`: the real pipeline, offline, on a synthetic corpus."""

import filecmp
import os
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from dstrain.base.errors import UserError
from dstrain.base.files import staged, staging_path
from dstrain.base.messages import log
from dstrain.commands.prepare import prepare
from dstrain.commands.train import train
from dstrain.commands.translate import translate
from dstrain.corpus.lines import read_lines
from dstrain.corpus.synthetic import write_corpus
from dstrain.evaluation.scores import score
from dstrain.tracking.address import how_to_open

_SIZES = {"train": 20_000, "dev": 200, "test": 200}
_TEXT_FOLDER = "synthetic-text"
_SETTINGS = {
    "model": {"width": 128, "feed_forward_width": 256, "encoder_layers": 2, "decoder_layers": 2},
    "train": {"max_steps": 100, "tokens_per_update": 1280},
    "valid.every_steps": 50,
    "tracking.experiment": "dstrain-demo",
}


def demo(out: str | Path = "dstrain-demo") -> str:
    """Prepare, train, translate and score two language pairs in `out`. Returns a report."""
    folder = Path(out)
    _write_text(folder)
    reports = [_one_pair(folder, *languages) for languages in (("zh", "ja"), ("ja", "en"))]
    return "\n\n".join(
        [
            *reports,
            "The corpus is synthetic, made by a small grammar: its BLEU says nothing about real "
            "text.",
            f"Translate more: dstrain translate {shlex.quote(str(folder / 'zh-ja' / 'run'))}\n"
            f"Open MLflow (experiment dstrain-demo): {how_to_open()}",
        ]
    )


def _write_text(folder: Path) -> None:
    """An earlier demo's folder is known by its text, which is always the same."""
    text = folder / _TEXT_FOLDER
    if folder.exists() and set(folder.iterdir()) - {staging_path(text)}:
        with TemporaryDirectory() as ours:
            write_corpus(Path(ours), _SIZES)
            if any(filecmp.cmpfiles(ours, text, os.listdir(ours))[1:]):
                raise UserError(f"{folder} holds other files. Give --out a new folder.")
        return
    log.info("Writing a synthetic corpus to %s", text)
    with staged(text) as staging:
        write_corpus(staging, _SIZES)


def _one_pair(folder: Path, src: str, tgt: str) -> str:
    text, work = folder / _TEXT_FOLDER, folder / f"{src}-{tgt}"
    data, run, output = work / "data", work / "run", work / f"test.{tgt}"
    log.info("\n%s to %s", src, tgt)
    prepare(
        out=data,
        src=src,
        tgt=tgt,
        train=text / "train",
        dev=text / "dev",
        test=text / "test",
        vocab_size=700,
    )
    summary = train("translate-tiny", data=data, out=run, overrides=_SETTINGS)
    translate(run, input=text / f"test.{src}", output=output)
    (scores,) = score(output, ref=text / f"test.{tgt}", lang=tgt)
    samples = list(zip(read_lines(text / f"test.{src}"), read_lines(output), strict=True))[:3]
    return "\n".join(
        [
            f"{src} to {tgt}: test BLEU {scores['bleu']:.1f}, chrF {scores['chrf']:.1f}, after "
            f"{summary['steps']} steps at {summary['tokens_per_second']:,.0f} tokens/s",
            *(f"  {source}\n    -> {translation}" for source, translation in samples),
        ]
    )
