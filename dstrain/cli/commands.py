"""Each command's library call, and what it prints. Imports wait until a command needs them."""

import json
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dstrain
from dstrain.base.errors import AlreadyReported, UserError
from dstrain.base.variables import STORE_FILE

Options = dict[str, Any]


def _print_lines(lines: Iterable[str]) -> None:
    """As UTF-8, whatever the locale."""
    sys.stdout.buffer.writelines(f"{line}\n".encode(errors="surrogateescape") for line in lines)
    sys.stdout.flush()


def _print_json(content: Any) -> None:
    _print_lines([json.dumps(content, indent=2)])


def _speaks_for_the_job() -> bool:
    """Rank 0 does, but under --nproc the process that started the ranks."""
    return os.environ.get("RANK", "0") == "0" and STORE_FILE not in os.environ


def demo(options: Options) -> None:
    _print_lines([dstrain.demo(**options)])


def prepare(options: Options) -> None:
    from dstrain.commands.preparation.summary import summarise

    _print_lines([summarise(dstrain.prepare(**options))])


def show(options: Options) -> None:
    _print_lines(
        "\t".join(side.replace("\t", " ") for side in sides) for sides in dstrain.show(**options)
    )


def extract(options: Options) -> None:
    from dataclasses import asdict

    from dstrain.base.messages import log
    from dstrain.corpus.mono import ExtractionCounts

    counts = ExtractionCounts()
    _print_lines(dstrain.extract(counts=counts, **options))
    log.info(
        ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in asdict(counts).items())
    )


def _take_words(options: Options, example: str) -> str:
    """The name among the command's words. The rest become the option `overrides`."""
    words = options.pop("words")
    names = [word for word in words if not re.match(r"[\w.-]+=", word) or os.path.isfile(word)]
    if not names:
        raise UserError(f"Name {example}, or a YAML file.")
    words.remove(names[0])
    options["overrides"] = words
    return str(names[0])


def train(options: Options) -> None:
    from dstrain.tracking.address import how_to_follow

    summary = dstrain.train(_take_words(options, "a recipe, such as translate-tiny"), **options)
    if "script" in summary:
        _print_lines([summary["script"]])
    elif _speaks_for_the_job():
        _print_json(summary)
        if "job" in summary:
            note = f"Submitted. The job writes to {summary['log']}."
        else:
            note = f"The best model is in {Path(options['out'], 'model')}."
        print(note, how_to_follow(options["out"], "job" in summary), file=sys.stderr)


def translate(options: Options) -> None:
    dstrain.translate(**options)


def score_pairs(options: Options) -> None:
    _print_lines(f"{score:.6f}" for score in dstrain.score_pairs(**options))


def score(options: Options) -> None:
    as_json = options.pop("json", False)
    groups, hypotheses = options.pop("ref"), options.pop("hypotheses", [])
    references = [path for group in groups for path in (group if hypotheses else group[:1])]
    # In `--ref REF HYP...` the flag has taken the translations too.
    hypotheses = hypotheses or [path for group in groups for path in group[1:]]
    results = dstrain.score(hypotheses, ref=references, **options)
    if as_json:
        _print_json(results)
    else:
        _print_scores([(result["file"], result) for result in results])


def evaluate(options: Options) -> None:
    as_json = options.pop("json", False)
    record = dstrain.evaluate(**options)
    if as_json:
        _print_json(record)
    else:
        _print_scores(list(record["splits"].items()))


def _print_scores(named: list[tuple[str, dict[str, Any]]]) -> None:
    parts = {
        "bleu": "BLEU {bleu:.2f} (95%: {bleu_low:.2f} to {bleu_high:.2f})",
        "chrf": "chrF {chrf:.2f}",
        "ribes": "RIBES {ribes:.4f}",
        "p_value": "p = {p_value:.3f} against the first",
        "sentences_per_second": "{sentences_per_second:,.1f} sentences/s",
    }
    _print_lines(
        f"{name}: "
        + ", ".join(text.format(**scores) for key, text in parts.items() if key in scores)
        + f" ({scores.get('also_in_train')} also in train)" * bool(scores.get("also_in_train"))
        for name, scores in named
    )
    first = named[0][1]
    _print_lines([f"BLEU and RIBES {first['signature']}", f"chrF {first['chrf_signature']}"])


def average(options: Options) -> None:
    _print_lines([f"{options['out']} is the mean of {', '.join(dstrain.average(**options))}."])


def export(options: Options) -> None:
    _print_lines([f"The model is in {dstrain.export(**options)}."])


def distil(options: Options) -> None:
    manifest = dstrain.distil(**options)
    if _speaks_for_the_job():
        from dstrain.commands.preparation.summary import summarise

        _print_lines([summarise(manifest)])


def doctor(options: Options) -> None:
    from dstrain.commands.checkup.diagnosis import as_text

    as_json = options.pop("json", False)
    report = dstrain.doctor(**options)
    if _speaks_for_the_job():
        _print_lines([json.dumps(report, indent=2) if as_json else as_text(report)])
    if report["problems"]:
        raise AlreadyReported


def mirror(options: Options) -> None:
    from dstrain.tracking.address import how_to_open

    _print_lines(
        [f"Runs and studies in MLflow: {dstrain.mirror(**options)}. To see them: {how_to_open()}"]
    )


def study(options: Options) -> None:
    name = _take_words(options, "a study, such as nakazawa-tiny")
    result = dstrain.study(name, **options)
    if "table" in result:
        _print_lines([result["table"]])
    else:
        _print_stages(result["stages"])
        _print_lines(f"\n{script}" for script in result.get("scripts", []))


def _print_stages(stages: list[dict[str, str]]) -> None:
    from tabulate import tabulate

    from dstrain.base.messages import printable

    rows = [{key: printable(text) for key, text in stage.items()} for stage in stages]
    _print_lines([tabulate(rows, "keys", disable_numparse=True)])


def status(options: Options) -> None:
    _print_stages(
        [{key: row[key] for key in row if key != "after"} for row in dstrain.status(**options)]
    )


def cancel(options: Options) -> None:
    dstrain.cancel(**options)
    status(options)


def report(options: Options) -> None:
    _print_lines([dstrain.report(**options)["table"]])


def plan(options: Options) -> None:
    from dstrain.cli.plans import plan_text

    as_json, name = options.pop("json", False), _take_words(options, "a recipe or a study")
    result = dstrain.plan(name, **options)
    _print_lines([json.dumps(result, indent=2) if as_json else plan_text(result)])
