"""Each command's library call, and what it prints. Imports wait until a command needs them."""

import json
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dstrain
from dstrain.errors import UserError

Options = dict[str, Any]


def _print_lines(lines: Iterable[str]) -> None:
    """As UTF-8, whatever the locale."""
    sys.stdout.buffer.writelines(f"{line}\n".encode(errors="surrogateescape") for line in lines)
    sys.stdout.flush()


def demo(options: Options) -> None:
    _print_lines([dstrain.demo(**options)])


def prepare(options: Options) -> None:
    from dstrain.workflows.preparation.summary import summarise

    mono: dict[str, list[str]] = {}
    for argument in options.pop("mono", []):
        language, _, path = argument.partition("=")
        if not path:
            raise UserError(f"--mono {argument} names no language. Write --mono LANG=PATH.")
        mono.setdefault(language, []).append(os.path.expanduser(path))
    _print_lines([summarise(dstrain.prepare(mono=mono, **options))])


def show(options: Options) -> None:
    _print_lines(
        "\t".join(side.replace("\t", " ") for side in sides) for sides in dstrain.show(**options)
    )


def extract(options: Options) -> None:
    from dataclasses import asdict

    from dstrain.corpus.mono import ExtractionCounts
    from dstrain.messages import log

    counts = ExtractionCounts()
    _print_lines(dstrain.extract(counts=counts, **options))
    log.info(
        ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in asdict(counts).items())
    )


def train(options: Options) -> None:
    from dstrain.config.recipe import parse_overrides
    from dstrain.tracking.address import how_to_open

    words = options.pop("words")
    recipes = [word for word in words if not re.match(r"[\w.-]+=", word) or os.path.isfile(word)]
    if not recipes:
        raise UserError("Name a recipe, such as translate-tiny, or a YAML file.")
    words.remove(recipes[0])
    summary = dstrain.train(recipes[0], overrides=parse_overrides(words), **options)
    if "RANK" in os.environ:
        from dstrain.distributed import leave_ranks

        leave_ranks()
    if os.environ.get("RANK", "0") == "0":
        _print_lines([json.dumps(summary, indent=2)])
        print(
            f"The best model is in {Path(options['out'], 'model')}. MLflow: {how_to_open()}",
            file=sys.stderr,
        )


def translate(options: Options) -> None:
    dstrain.translate(**options)


def score(options: Options) -> None:
    as_json = options.pop("json", False)
    results = dstrain.score(**options)
    if as_json:
        _print_lines([json.dumps(results, indent=2)])
        return
    _print_lines(
        f"{result['file']}: BLEU {result['bleu']:.2f}, chrF {result['chrf']:.2f}"
        + (f", p = {result['p_value']:.3f} against the first" if "p_value" in result else "")
        for result in results
    )
    _print_lines([f"BLEU {results[0]['signature']}", f"chrF {results[0]['chrf_signature']}"])
