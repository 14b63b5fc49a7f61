"""A command's library call, and what it prints. Imports wait until a command needs them."""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dstrain
from dstrain.base.errors import UserError
from dstrain.base.variables import STORE_FILE

type Options = dict[str, Any]

_NAMED_BY_WORD = {
    "train": "a recipe, such as translate-tiny",
    "study": "a study, such as nakazawa-tiny",
    "plan": "a recipe or a study",
}


def run(command: str, options: Options) -> int:
    """Returns the exit status."""
    as_json = options.pop("json", False)
    arguments = [_take_name(options, _NAMED_BY_WORD[command])] if "words" in options else []
    if command == "score":
        _part_references(options)
    elif command == "extract":
        from dstrain.corpus.mono.batches import ExtractionCounts

        options["counts"] = ExtractionCounts()
    function = "import_model" if command == "import" else command.replace("-", "_")
    result = getattr(dstrain, function)(*arguments, **options)
    # Rank 0 speaks for a job, but under --nproc the process that started the ranks does.
    speaks = os.environ.get("RANK", "0") == "0" and STORE_FILE not in os.environ
    if speaks or command not in ("train", "distil", "filter", "doctor"):
        lines = [json.dumps(result, indent=2)] if as_json else _lines(command, result, options)
        # As UTF-8, whatever the locale.
        sys.stdout.buffer.writelines(f"{line}\n".encode(errors="surrogateescape") for line in lines)
    return int(command == "doctor" and bool(result["problems"]))


def _take_name(options: Options, example: str) -> str:
    """The name among the command's words. The rest become the option `overrides`."""
    words = options["overrides"] = options.pop("words")
    names = [word for word in words if not re.match(r"[\w.-]+=", word) or os.path.isfile(word)]
    if not names:
        raise UserError(f"Name {example}, or a YAML file.")
    words.remove(names[0])
    return str(names[0])


def _part_references(options: Options) -> None:
    """In `--ref REF HYP...` the flag has taken the translations too."""
    groups, hypotheses = options["ref"], options.get("hypotheses")
    options["ref"] = [path for group in groups for path in (group if hypotheses else group[:1])]
    options["hypotheses"] = hypotheses or [path for group in groups for path in group[1:]]


def _lines(command: str, result: Any, options: Options) -> Iterator[str]:
    from dstrain.base.messages import log
    from dstrain.tracking.address import how_to_follow, how_to_open

    match command, result:
        case ("demo", text) | ("train", {"script": text}) | ("study" | "report", {"table": text}):
            yield text
        case "prepare" | "distil" | "filter", manifest:
            from dstrain.commands.preparation.summary import summarise

            yield summarise(manifest)
        case "show", rows:
            yield from ("\t".join(side.replace("\t", " ") for side in sides) for sides in rows)
        case "extract", sentences:
            from dstrain.corpus.mono.batches import counted

            yield from sentences
            sys.stdout.flush()
            log.info(counted(vars(options["counts"])))
        case "train", summary:
            from dstrain.runs.folder import RunFolder

            yield json.dumps(summary, indent=2)
            sys.stdout.flush()
            if "job" in summary:
                note = f"Submitted. The job writes to {summary['log']}."
            else:
                note = f"The best model is in {Path(options['out'], 'model')}."
            if "job" in summary or RunFolder(options["out"]).is_tracked():
                note += f" {how_to_follow(options['out'], 'job' in summary)}"
            print(note, file=sys.stderr)
        case "score-pairs", scores:
            yield from (f"{score:.6f}" for score in scores)
        case "score", files:
            yield from _score_lines([(scores["file"], scores) for scores in files])
        case "evaluate", record:
            yield from _score_lines(list(record["splits"].items()))
        case "average", parts:
            yield f"{options['out']} is the mean of {', '.join(parts)}."
        case "vocab", folder:
            yield f"The vocabulary is in {folder}."
        case "export" | "import", folder:
            yield f"The model is in {folder}."
        case "mirror", count:
            yield f"Runs and studies in MLflow: {count}. To see them: {how_to_open()}"
        case "doctor" | "plan" | "study" | "status" | "cancel", _:
            from dstrain.cli.tables import TABLES

            yield from TABLES[command](dstrain.status(**options) if command == "cancel" else result)


def _score_lines(named: list[tuple[str, dict[str, Any]]]) -> Iterator[str]:
    parts = {
        "bleu": "BLEU {bleu:.2f} (95%: {bleu_low:.2f} to {bleu_high:.2f})",
        "chrf": "chrF {chrf:.2f}",
        "ribes": "RIBES {ribes:.4f}",
        "p_value": "p = {p_value:.3f} against the first",
        "sentences_per_second": "{sentences_per_second:,.1f} sentences/s",
    }
    for name, scores in named:
        line = ", ".join(text.format(**scores) for key, text in parts.items() if key in scores)
        overlap = scores.get("also_in_train")
        yield f"{name}: {line}" + f" ({overlap} also in train)" * bool(overlap)
    yield "BLEU and RIBES {signature}\nchrF {chrf_signature}".format(**named[0][1])
