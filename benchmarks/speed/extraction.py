"""Measures extraction against wikiextractor: cleanliness, prose kept, speed and memory.

    python -m benchmarks extraction DUMPS WIKIEXTRACTOR_PYTHON

DUMPS holds files named like jawiki-...-pages-articles....xml.bz2.
"""

import argparse
import bz2
import html
import os
import re
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.common import DSTRAIN, watch
from dstrain.base.parallel import usable_cores
from dstrain.corpus.splitting import sentence_ends

PAGES_PER_STREAM = 100
MARKUP = re.compile(r"[{}|]|\[\[|\]\]|''|==|</?[A-Za-z][^>]*>|&#?\w+;|https?://|thumb\b|\d+px")
EMPTY_BRACKETS = re.compile(r"[（(「『“《【\[][\s、，,；;：:]*[）)」』”》】\]]")


def is_traditional(character: str) -> bool:
    """In Big5 but not GB 2312: independent of the converter, but true of rare characters too."""
    return (
        "\u4e00" <= character <= "\u9fff"
        and bool(character.encode("big5", "ignore"))
        and not character.encode("gb2312", "ignore")
    )


def is_unconverted(character: str) -> bool:
    import opencc

    return is_traditional(character) and opencc.OpenCC("t2s").convert(character) != character


def commands(dump: Path, language: str, peer_python: str, workers: int) -> dict[str, list[str]]:
    peer = [peer_python, "-m", "wikiextractor.WikiExtractor", "-q", "-o", "-"]
    peer += ["--processes", str(workers), str(dump)]
    return {
        "dstrain": [*DSTRAIN, "extract", str(dump), "--lang", language, f"--workers={workers}"],
        "wikiextractor": peer,
        "wikiextractor --no-templates": [*peer, "--no-templates"],
    }


def output_lines(command: list[str]) -> list[str]:
    return subprocess.run(command, capture_output=True, check=True).stdout.decode().splitlines()


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def report_quality(language: str, runs: dict[str, list[str]]) -> None:
    # wikiextractor prints paragraphs and headings: the same splitter picks out its sentences.
    peer_text = [line for line in output_lines(runs["wikiextractor"]) if line[:1] != "<"]
    peer_sentences = [
        line[start:end].strip()
        for line in map(html.unescape, peer_text)
        for start, end in pairwise([0, *sentence_ends(line, language)])
    ]
    ours = output_lines(runs["dstrain"])
    for name, sentences in {"dstrain": ours, "wikiextractor": peer_sentences}.items():
        faults = {
            "markup": sum(bool(MARKUP.search(sentence)) for sentence in sentences),
            "empty brackets": sum(bool(EMPTY_BRACKETS.search(sentence)) for sentence in sentences),
        }
        if language == "zh":
            characters = set("".join(sentences))
            for label, test in {"Traditional": is_unconverted, "Big5 only": is_traditional}.items():
                flagged = set(filter(test, characters))
                faults[label] = sum(not flagged.isdisjoint(sentence) for sentence in sentences)
        shares = ", ".join(f"{label} {n / len(sentences):.2%}" for label, n in faults.items())
        size = sum(map(len, sentences))
        print(f"  {name}: {len(sentences):,} sentences, {size:,} characters; {shares}")
    print(f"  wikiextractor with headings and fragments: {sum(map(len, peer_text)):,} characters")


def report_speed(runs: dict[str, list[str]], repeats: int) -> None:
    # Rounds alternate between the programs, so that a busy spell slows them all.
    rounds = [{name: seconds(command) for name, command in runs.items()} for _ in range(repeats)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in runs}
    for name, median in medians.items():
        spread = sorted(times[name] for times in rounds)
        print(
            f"  {name}: {median:.2f} s ({spread[0]:.2f} to {spread[-1]:.2f}), "
            f"{median / medians['dstrain']:.2f} times dstrain's"
        )
    print(f"  dstrain's peak memory: {1000 * watch(runs['dstrain'])[1]:.0f} MB", flush=True)


def write_repeated(dump: Path, times: int, target: Path) -> int:
    """A multistream dump with the pages `times` over. Returns its unpacked size."""
    xml = bz2.decompress(dump.read_bytes())
    header = xml[: xml.index(b"  <page>")]
    pages = re.findall(rb"  <page>.*?</page>\n", xml, re.DOTALL)
    streams = b"".join(
        bz2.compress(b"".join(pages[start : start + PAGES_PER_STREAM]))
        for start in range(0, len(pages), PAGES_PER_STREAM)
    )
    target.write_bytes(bz2.compress(header) + streams * times + bz2.compress(b"</mediawiki>\n"))
    return len(header) + times * sum(map(len, pages))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dumps", type=Path)
    parser.add_argument("wikiextractor_python")
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scales", type=int, nargs="*", default=[10, 100])
    options = parser.parse_args()
    # As in an ordinary shell, for both programs: output is buffered and bytecode is cached.
    for name in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    dumps = sorted(options.dumps.glob("*wiki-*pages-articles*.xml*.bz2"))
    if not dumps:
        parser.error(f"{options.dumps} holds no file named like jawiki-*-pages-articles*.xml.bz2")

    def runs_on(dump: Path) -> dict[str, list[str]]:
        language = dump.name.partition("wiki")[0]
        return commands(dump, language, options.wikiextractor_python, options.workers)

    for dump in dumps:
        print(f"{dump.name}, {options.workers} workers")
        report_quality(dump.name.partition("wiki")[0], runs_on(dump))
        report_speed(runs_on(dump), options.repeats)
    largest = max(dumps, key=lambda dump: dump.stat().st_size)
    with tempfile.TemporaryDirectory() as folder:
        for scale in options.scales:
            repeated = Path(folder, largest.name)
            size = write_repeated(largest, scale, repeated)
            print(f"{largest.name} {scale} times over, {size / 1e6:.0f} MB unpacked")
            runs = runs_on(repeated)
            if scale == options.scales[0]:
                report_speed(runs, options.repeats)
            else:  # only dstrain's growth is of interest here
                report_speed({"dstrain": runs["dstrain"]}, 1)


if __name__ == "__main__":
    main()
