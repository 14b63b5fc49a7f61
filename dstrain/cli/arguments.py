"""Each command's flags. Flags that are not given are left to the library's defaults."""

import argparse
from collections.abc import Callable
from typing import Any

_Parser = argparse.ArgumentParser


def _words(parser: _Parser, name: str, shipped: str) -> None:
    purpose = f"{shipped}, or a YAML file; then any recipe keys"
    parser.add_argument("words", nargs="+", metavar=f"{name} [key=value ...]", help=purpose)


def _corpus(parser: _Parser) -> Callable[..., Any]:
    add = parser.add_argument_group(
        "corpus",
        "P is a prefix (P.zh and P.ja, plain or .gz, .bz2, .xz), or one table: .tsv, .csv or "
        ".jsonl, source first.",
    ).add_argument
    add("--src", metavar="LANG", help="source language, such as zh")
    add("--tgt", metavar="LANG", help="target language, such as ja")
    add("--train", nargs="+", action="extend", metavar="P")
    for split in ("dev", "devtest"):
        add(f"--{split}", action="append", metavar="P")
    add("--test", nargs="+", action="extend", metavar="[NAME=]P", help="each is scored apart")
    add("--columns", metavar="SOURCE,TARGET", help="a table's columns, by name or by number from 1")
    add("--aspec", metavar="DIR", help="the ASPEC-JC or ASPEC-JE folder, in place of the above")
    add("--mono", action="append", metavar="LANG=PATH", help="a Wikipedia dump or plain text")
    return add


def _ds_config(parser: _Parser) -> None:
    purpose = "such as zero2_bf16, or any DeepSpeed JSON file (default: by hardware)"
    parser.add_argument("--ds-config", metavar="NAME|FILE", help=purpose)


def _nproc(parser: _Parser) -> None:
    parser.add_argument("--nproc", type=int, metavar="N", help="start N ranks on this machine")


def _slurm(parser: _Parser) -> None:
    parser.add_argument("--slurm", metavar="SITE.yaml", help="submit to Slurm with this site file")
    parser.add_argument("--dry-run", action="store_true", help="show what would run, and stop")


def _json(parser: _Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _models(parser: _Parser, has_device: bool = True) -> None:
    add = parser.add_argument
    add("run", nargs="+", metavar="RUN", help="a run or its model/; several form an ensemble")
    add("--length-penalty", type=float, metavar="A", help="divide by length ** A (default: 1)")
    add("--precision", choices=["fp32", "bf16", "fp16"], help="default: fp32")
    if has_device:
        add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def _search(parser: _Parser, reranks: bool = True) -> None:
    parser.add_argument("--beam", type=int, metavar="N", help="default: 5; 1 is greedy")
    parser.add_argument("--batch-size", type=int, metavar="N", help="sentences decoded together")
    purpose = "translate each line as it is, and not sentence by sentence"
    parser.add_argument("--whole-lines", action="store_true", help=purpose)
    add = parser.add_argument_group("Mask-Predict").add_argument
    add("--iterations", type=int, metavar="N", help="default: 10")
    add("--length-candidates", type=int, metavar="N", help="default: 5")
    if reranks:
        add("--rerank", metavar="RUN", help="an autoregressive model that picks the candidate")


def _scoring(parser: _Parser) -> None:
    add = parser.add_argument_group("scoring").add_argument
    add("--tokenizer", help="13a, ja-mecab, zh, char, intl or none (default: by language)")
    add("--segmenter", metavar="COMMAND", help="a word segmenter, such as 'kytea -notags'")
    add("--wat", action="store_true", help="normalise text as WAT does")


def _demo(parser: _Parser) -> None:
    parser.add_argument("--out", metavar="DIR", help="where to work (default: dstrain-demo)")


def _prepare(parser: _Parser) -> None:
    parser.add_argument("--out", required=True, metavar="DATA", help="the folder to write")
    parser.add_argument(
        "--seed", type=int, metavar="N", help="of the shuffle and the sample (default: 1)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace another corpus in DATA")
    add = _corpus(parser)
    add(
        "--aspec-pairs",
        type=int,
        metavar="N",
        help="read only the first N training pairs; JE's last are its noisiest",
    )
    add = parser.add_argument_group("monolingual text, for pretraining").add_argument
    add("--mono-sample", type=int, metavar="N", help="keep N random sentences per language")
    add(
        "--mono-add-train",
        action=argparse.BooleanOptionalAction,
        help="add that language's side of the training pairs (default: yes)",
    )
    add = parser.add_argument_group("vocabulary").add_argument
    add("--vocab-size", type=int, metavar="N", help="default: 8000, or 32000 from 300,000 lines")
    add("--vocab-type", choices=["bpe", "unigram"], help="default: bpe")
    add("--separate-vocab", action="store_true", help="one vocabulary per language")
    add(
        "--vocab",
        action="append",
        metavar="DATA",
        help="reuse the vocabulary of a prepared corpus or a run",
    )
    add = parser.add_argument_group("filters of training pairs").add_argument
    add("--max-length", type=int, metavar="N", help="pieces per side (default: 256; 0: off)")
    add(
        "--max-ratio",
        type=float,
        metavar="R",
        help="between the sides' lengths (default: 3; 0: off)",
    )
    add("--keep-empty", action="store_true", help="keep pairs with an empty side")
    add("--keep-repeats", action="store_true", help="keep repeated pairs")
    add("--keep-overlap", action="store_true", help="keep pairs that share a side with dev or test")
    add("--keep-copies", action="store_true", help="keep untranslated and wrong-script pairs")


def _show(parser: _Parser) -> None:
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--split", help="train (default), dev, devtest, test or mono.LANG")


def _extract(parser: _Parser) -> None:
    parser.add_argument("path", metavar="PATH", help="a dump, or a folder of its parts")
    parser.add_argument("--lang", required=True)
    parser.add_argument("--workers", type=int, metavar="N", help="default: all cores")


def _train(parser: _Parser) -> None:
    _words(parser, "RECIPE", "a shipped recipe, such as translate-tiny")
    parser.add_argument(
        "--data",
        required=True,
        action="append",
        help="a prepared corpus: a folder or an HTTP URL; several are mixed by data.weights",
    )
    parser.add_argument(
        "--out", required=True, metavar="RUN", help="the run folder; the same command resumes it"
    )
    _ds_config(parser)
    _nproc(parser)
    _slurm(parser)
    purpose = "trace three early steps, and print where their time goes"
    parser.add_argument("--profile", action="store_true", help=purpose)
    add = parser.add_argument_group("starting from trained weights").add_argument
    add("--init", metavar="RUN", help="a language model for both stacks, or a model to fine-tune")
    add("--init-encoder", metavar="RUN", help="for the encoder alone")
    add("--init-decoder", metavar="RUN", help="for the decoder alone")


def _translate(parser: _Parser) -> None:
    _models(parser)
    add = parser.add_argument
    add("--input", metavar="FILE", help="default: stdin")
    add("--output", metavar="FILE", help="default: stdout")
    add("--nbest", type=int, metavar="N", help="print up to N of: line number TAB score TAB text")
    add("--trace", action="store_true", help="show Mask-Predict's iterations on stderr")
    _search(parser)


def _score_pairs(parser: _Parser) -> None:
    _models(parser)
    parser.add_argument("--source", required=True, metavar="FILE")
    parser.add_argument("--target", required=True, metavar="FILE", help="a translation a line")


def _score(parser: _Parser) -> None:
    add = parser.add_argument
    add("hypotheses", nargs="*", metavar="HYP", help="files of translations")
    purpose = "repeat it for more references, or put HYP first and list them"
    add("--ref", required=True, nargs="+", action="append", metavar="FILE", help=purpose)
    parser.add_argument("--lang", required=True, help="the language of the translations")
    _json(parser)
    _scoring(parser)


def _evaluate(parser: _Parser) -> None:
    _models(parser)
    add = parser.add_argument
    add("--data", required=True, help="a prepared corpus")
    add(
        "--split",
        action="append",
        help="dev, devtest or a test set's name (default: all that it has)",
    )
    add("--name", help="of its folder in RUN/evaluations (default: a digest of the settings)")
    add("--send-text", action="store_true", help="send the translations to an MLflow server too")
    _json(parser)
    _search(parser)
    _scoring(parser)


def _average(parser: _Parser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="one run, or several models with a common past")
    add("--out", required=True, metavar="MODEL", help="a new folder")
    add("--best", type=int, metavar="N", help="the run's N best models on the dev set")
    add("--last", type=int, metavar="N", help="its N latest")


def _distil(parser: _Parser) -> None:
    _models(parser, has_device=False)
    add = parser.add_argument
    add("--data", required=True, help="the prepared corpus to translate")
    add("--out", required=True, metavar="DATA", help="the corpus to write; the command resumes")
    add("--split", help="train (default), or mono.LANG in the model's source language")
    add("--overwrite", action="store_true", help="replace another corpus in --out")
    _nproc(parser)
    _search(parser, reranks=False)


def _export(parser: _Parser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run or its model/")
    add("--to", required=True, choices=["ctranslate2"])
    add("--out", required=True, metavar="DIR", help="a new folder")
    add("--precision", choices=["fp32", "bf16", "fp16", "int8"], help="default: fp32")


def _doctor(parser: _Parser) -> None:
    parser.add_argument("--data", help="a prepared corpus that every rank should see")
    parser.add_argument("--out", metavar="RUN", help="a folder that every rank should write to")
    _nproc(parser)
    _json(parser)


def _mirror(parser: _Parser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="runs, or folders above them")
    parser.add_argument("--watch", action="store_true", help="keep sending until stopped")


def _study(parser: _Parser) -> None:
    _words(parser, "STUDY", "a shipped study, such as nakazawa-tiny")
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="the same command runs only what is missing")
    add("--send-text", action="store_true", help="send sample translations to an MLflow server too")
    _slurm(parser)
    _corpus(parser)
    _scoring(parser)


def _study_folder(parser: _Parser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the study's --out")


def _report(parser: _Parser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR", help="studies, runs, or folders above them")
    add("--out", metavar="DIR", help="where to write (default: DIR if it is one, else here)")
    add("--target-bleu", type=float, metavar="B", help="default: the first system's best dev BLEU")
    add("--check", action="store_true", help="exit with 1 if a study is not complete")


def _plan(parser: _Parser) -> None:
    _words(parser, "RECIPE|STUDY", "a shipped recipe or study")
    add = parser.add_argument
    add("--data", action="append", help="for a recipe: a prepared corpus")
    add("--out", metavar="DIR", help="for a study: its folder, where its data is prepared")
    add("--devices", metavar="N,N", help="default: 1,2,4,8")
    add("--bandwidth", type=float, metavar="GB/S", help="of an all-reduce, as `doctor` measures it")
    add("--seconds", type=float, metavar="S", help="of steps in each trial (default: 15)")
    _ds_config(parser)
    _json(parser)
    _corpus(parser)


COMMANDS: dict[str, tuple[str, Callable[[_Parser], None]]] = {
    "demo": ("run the whole pipeline on a small synthetic corpus", _demo),
    "prepare": ("turn text into a vocabulary and shuffled shards", _prepare),
    "show": ("print a prepared corpus's pairs: source TAB target", _show),
    "extract": ("print a Wikipedia dump's sentences, one a line", _extract),
    "train": ("train a model, or resume its run", _train),
    "translate": ("translate lines of text", _translate),
    "score": ("give the BLEU, chrF and RIBES of translations", _score),
    "evaluate": ("translate and score dev and test, and record the result", _evaluate),
    "score-pairs": ("give a model's score for each given translation", _score_pairs),
    "average": ("make one model from the mean of several", _average),
    "distil": ("write a teacher's translations, or back-translations, as a corpus", _distil),
    "export": ("write a model for CTranslate2, a fast decoder", _export),
    "study": ("train and compare several systems, here or on Slurm", _study),
    "status": ("show how far a study's stages have come", _study_folder),
    "cancel": ("stop a study", _study_folder),
    "report": ("compare runs, or a study's systems, in tables and plots", _report),
    "plan": ("estimate memory, hours and cost from a short trial", _plan),
    "doctor": ("check and measure the ranks of a job", _doctor),
    "mirror": ("copy run folders to MLflow", _mirror),
}
