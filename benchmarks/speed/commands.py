"""Every command's time and peak memory, on a small input and on one ten times larger.

python -m benchmarks commands CORPUS ja en WORK RUN [--dump FILE.xml.bz2]

The large input is the corpus and 200 steps of a narrow model; the small one is a tenth of both.
"""

import bz2
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common import DSTRAIN, corpus_parser, hardware, side_file, watch
from dstrain.corpus.lines import read_lines

SHAPE = ["model.width=64", "model.feed_forward_width=128", "train.tokens_per_update=1024"]
LAUNCHERS = {
    "deepspeed": [
        Path(sys.executable).with_name("deepspeed"),
        "--num_accelerators=1",
        "--module",
        "dstrain",
    ],
    "torchrun": [
        Path(sys.executable).with_name("torchrun"),
        "--standalone",
        "--nproc-per-node=1",
        "-m",
        "dstrain",
    ],
}


def write_inputs(options, folder: Path, tenths: int) -> None:
    folder.mkdir(parents=True)
    for split in ("train", "dev", "test"):
        for language in (options.src, options.tgt):
            lines = list(read_lines(side_file(options.corpus, split, language)))
            text = "".join(f"{line}\n" for line in lines[: len(lines) * tenths // 10])
            (folder / f"{split}.{language}").write_text(text, "utf-8")
    if options.dump:
        start, mark, rest = bz2.decompress(options.dump.read_bytes()).partition(b"<page>")
        pages, mark, end = (mark + rest).rpartition(b"</mediawiki>")
        (folder / "dump.xml").write_bytes(start + pages * tenths + mark + end)


def commands(options, at: Path, tenths: int, model: Path) -> dict[str, list]:
    src, tgt, data, steps = options.src, options.tgt, at / "data", f"train.max_steps={20 * tenths}"
    corpus = ["--src", src, "--tgt", tgt, *(f"--{n}={at / n}" for n in ("train", "dev", "test"))]
    source, target = at / f"test.{src}", at / f"test.{tgt}"
    train = ["train", "translate-tiny", "--data", data, *SHAPE, steps, "--out"]
    (at / "study.yaml").write_text("stages: {a: {recipe: translate-tiny}}\nseeds: [1, 2]\n")
    call = [sys.executable, "-c"]
    overrides = dict(word.split("=") for word in [*SHAPE, steps])
    own = {
        "prepare": ["prepare", "--out", data, "--vocab", model, *corpus],
        "show": ["show", data],
        "extract": options.dump and ["extract", at / "dump.xml", "--lang", src],
        "train": [*train, at / "run"],
        "translate": ["translate", model, "--input", source, "--output", at / "output"],
        "score": ["score", "--lang", tgt, "--ref", target, at / "output", source],
        "score-pairs": ["score-pairs", model, "--source", source, "--target", target],
        "evaluate": ["evaluate", at / "copy", "--data", data],
        "distil": ["distil", model, "--data", at / "few", "--out", at / "taught", "--beam=1"],
        "average": ["average", model, at / "copy", "--out", at / "mean"],
        "export": ["export", model, "--to=ctranslate2", "--out", at / "exported"],
        "plan": ["plan", "translate-tiny", "--data", data, "--seconds=1", *SHAPE],
        "doctor": ["doctor", "--data", data],
        "study": ["study", at / "study.yaml", "--out", at / "study", *corpus, *SHAPE, steps],
        "status": ["status", at / "study"],
        "report": ["report", at / "study"],
        "mirror": ["mirror", at / "study"],
    }
    shutil.copytree(model / "model", at / "copy")
    few = ["--src", src, "--tgt", tgt, "--train", at / "test", "--dev", at / "dev"]
    watch([*DSTRAIN, "prepare", "--out", at / "few", "--vocab", model, *few])
    return {name: [*DSTRAIN, *words] for name, words in own.items() if words} | {
        **{f"train, {name}": [*words, *train, at / name] for name, words in LAUNCHERS.items()},
        "train, Python": [
            *call,
            f"import dstrain; dstrain.train('translate-tiny', data={str(data)!r}, "
            f"out={str(at / 'python')!r}, overrides={overrides!r})",
        ],
        "translate, Python": [
            *call,
            f"import dstrain; dstrain.Translator.load({str(model)!r})"
            f".translate(open({str(source)!r}, encoding='utf-8').read().splitlines())",
        ],
    }


def seconds_to_first_line(words: list, stream: str, start: str = "", given: str = "") -> float:
    began, pipes = time.perf_counter(), dict.fromkeys(("stdin", stream), subprocess.PIPE)
    with subprocess.Popen([*DSTRAIN, *map(str, words)], encoding="utf-8", **pipes) as process:
        print(given, file=process.stdin, flush=True)
        next(line for line in getattr(process, stream) if line.startswith(start))
        seconds = time.perf_counter() - began
        process.kill()
    return seconds


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("model", type=Path, help="an autoregressive run trained on this corpus")
    parser.add_argument("--dump", type=Path, help="a small Wikipedia dump in the source language")
    options = parser.parse_args()
    rows: dict[str, list[str]] = {}
    for tenths in (1, 10):
        write_inputs(options, folder := options.work.absolute() / str(tenths), tenths)
        for name, words in commands(options, folder, tenths, options.model).items():
            rows.setdefault(name, []).append("{:.1f} | {:.2f}".format(*watch(words)))
            print(name, rows[name], file=sys.stderr)
    print(f"{hardware()}\n| Command | Small: s | GB | Large: s | GB |\n{'|---' * 5}|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")
    train = ["train", "translate-tiny", "--data", folder / "data", "--out", folder / "first"]
    seconds = seconds_to_first_line([*train, "log.every_steps=1"], "stderr", "step 1,")
    print(f"Launch to first step: {seconds:.1f} s")
    sentence = next(iter(read_lines(folder / f"test.{options.src}")))
    seconds = seconds_to_first_line(["translate", options.model], "stdout", given=sentence)
    print(f"translate to first line: {seconds:.1f} s")


if __name__ == "__main__":
    main()
