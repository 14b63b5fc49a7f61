"""How many things to copy, and glossary terms, reach the output; and what that and MBR cost.

python -m benchmarks copying RUN DATA [--sentences 300] [--split test]

A thing goes at a random word boundary of each source. A term is a source's longest run of Han or
Latin letters, and its translation the longest such run of another sentence's reference.
"""

import argparse
import random
import time
from pathlib import Path

import regex

import dstrain
from dstrain.data.prepared import PreparedCorpus
from dstrain.decoding.glossary import Glossary
from dstrain.evaluation.scores import corpus_bleu, corpus_chrf

THINGS = {
    "URLs": lambda draw: f"https://example.org/{draw.randbytes(4).hex()}?page={draw.randrange(99)}",
    "e-mail addresses": lambda draw: f"user{draw.randrange(999)}@example.org",
    "numbers": lambda draw: str(draw.randrange(10**4, 10**8) | 1),
    "emoji": lambda draw: chr(draw.randrange(0x1F400, 0x1F440)),
    "Greek": lambda draw: "".join(draw.choices("αβγδεζηθλμξπσφψω", k=6)),
}


def longest_word(text: str) -> str:
    return max(regex.findall(r"\p{Han}{1,4}|[A-Za-z]+", text), key=len, default="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sentences", type=int, default=300)
    parser.add_argument("--split", default="test")
    options, draw = parser.parse_args(), random.Random(1)
    corpus = PreparedCorpus(options.data)
    src, tgt = corpus.manifest.languages
    translator = dstrain.Translator.load(options.run, src=src, tgt=tgt)
    sources, references = zip(*corpus.lines(options.split), strict=True)
    for search in ({"no_copy": True}, {}, {"mbr": 10}):
        start, outputs = time.perf_counter(), translator.translate(sources, **search)
        print(
            f"{search or 'default'}: BLEU {corpus_bleu(outputs, references, tgt):.2f}, chrF "
            f"{corpus_chrf(outputs, references):.2f}, {time.perf_counter() - start:.1f} s"
        )

    def report(kind: str, wanted: list[str], plain: list[str], forced: list[str]) -> None:
        before, after = (sum(map(str.__contains__, each, wanted)) for each in (plain, forced))
        print(f"{kind}: {before} of {len(wanted)} unforced, {after} forced", flush=True)

    for kind, make in THINGS.items():
        chosen = draw.sample(sources, options.sentences // len(THINGS))
        things, lines = [make(draw) for _ in chosen], []
        for thing, source in zip(things, chosen, strict=True):
            at = draw.choice([0, *(each.start() for each in regex.finditer(r"\b", source))])
            lines.append(f"{source[:at]} {thing} {source[at:]}".strip())
        report(kind, things, translator.translate(lines, no_copy=True), translator.translate(lines))

    chosen = [each for each in draw.sample(sources, options.sentences) if longest_word(each)]
    targets = [word for word in map(longest_word, references) if word]
    wanted, forced = draw.choices(targets, k=len(chosen)), []
    for source, target in zip(chosen, wanted, strict=True):
        translator.glossary = Glossary({longest_word(source): target})
        forced += translator.translate([source])
    translator.glossary = None
    report("terms", wanted, translator.translate(chosen), forced)


if __name__ == "__main__":
    main()
