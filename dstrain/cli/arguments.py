"""Each command's flags. Flags that are not given are left to the library's defaults."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_TYPES = {"N": int} | dict.fromkeys(["A", "B", "R", "S", "SHARE", "GB/S"], float)
_DS_CONFIG = (
    "--ds-config NAME|FILE",
    "such as zero2_bf16, or any DeepSpeed JSON file (default: by hardware)",
)
_NPROC = "--nproc N", "start N ranks on this machine"
_JSON = "--json", "print the result as JSON"


@dataclass
class Flags:
    parser: Any

    def __call__(self, usage: str, help: str | None = None, **options: Any) -> None:
        """`usage` is a name, then its value's, which tells the type. A name alone is a switch."""
        name, _, value = usage.partition(" ")
        if value:
            options |= {"metavar": value, "type": _TYPES.get(value)}
        self.parser.add_argument(name, help=help, **options or {"action": "store_true"})

    def group(self, title: str, description: str | None = None) -> "Flags":
        return Flags(self.parser.add_argument_group(title, description))


def _words(add: Flags, name: str, shipped: str) -> None:
    purpose = f"{shipped}, or a YAML file; then any recipe keys"
    add(f"words {name} [key=value ...]", purpose, nargs="+")


def _corpus(flags: Flags) -> Flags:
    add = flags.group(
        "corpus",
        "P is a prefix (P.zh and P.ja, plain or .gz, .bz2, .xz), or one table: .tsv, .csv or "
        ".jsonl, source first.",
    )
    add("--src LANG", "source language, such as zh")
    add("--tgt LANG", "target language, such as ja")
    add("--train P", nargs="+", action="extend")
    add("--dev P", action="append")
    add("--devtest P", action="append")
    add("--test [NAME=]P", "each is scored apart", nargs="+", action="extend")
    add("--columns SOURCE,TARGET", "a table's columns, by name or by number from 1")
    add("--aspec DIR", "the ASPEC-JC or ASPEC-JE folder, in place of the above")
    add("--mono LANG=PATH", "a Wikipedia dump or plain text", action="append")
    return add


def _slurm(add: Flags) -> None:
    add("--slurm SITE.yaml", "submit to Slurm with this site file")
    add("--dry-run", "show what would run, and stop")


def _direction(add: Flags) -> None:
    add("--src LANG", "where the model has several directions")
    add("--tgt LANG")


def _models(add: Flags, has_device: bool = True) -> None:
    add("run RUN", "a run or its model/; several form an ensemble", nargs="+")
    _direction(add)
    add("--length-penalty A", "divide by length ** A (default: 1)")
    add("--precision", "default: fp32", choices=["fp32", "bf16", "fp16"])
    if has_device:
        add("--device DEVICE", "cpu, cuda or cuda:N (default: a GPU if there is one)")


def _search(add: Flags, reranks: bool = True) -> None:
    add("--beam N", "default: 5; 1 is greedy")
    add("--batch-size N", "sentences decoded together")
    add("--whole-lines", "translate each line as it is, and not sentence by sentence")
    add("--mbr N", "of N hypotheses, take the one that agrees best with the others")
    add("--no-copy", "do not force URLs, long numbers and other scripts into the output")
    if reranks:
        add("--terms FILE", "a glossary to force: source term TAB target term")
    add = add.group("Mask-Predict")
    add("--iterations N", "default: 10, or 6 with model.left_to_right")
    add("--length-candidates N", "default: 5")
    if reranks:
        add("--rerank RUN", "an autoregressive model that picks the candidate")


def _scoring(flags: Flags) -> None:
    add = flags.group("scoring")
    add("--tokenizer TOKENIZER", "13a, ja-mecab, zh, char, intl or none (default: by language)")
    add("--segmenter COMMAND", "a word segmenter, such as 'kytea -notags'")
    add("--wat", "normalise text as WAT does")


def _demo(add: Flags) -> None:
    add("--out DIR", "where to work (default: dstrain-demo)")


def _learning(add: Flags) -> None:
    add("--vocab-size N", "default: 8000, or 32000 from 300,000 lines")
    add("--vocab-type", "default: bpe", choices=["bpe", "unigram"])
    add("--reserve SYMBOL", "keep it as one piece", nargs="+", action="extend")


def _vocab(add: Flags) -> None:
    add("texts LANG=PATH", "plain text, a Wikipedia dump or a prepared corpus", nargs="+")
    add("--out VOCAB", "a new folder, for `prepare --vocab`", required=True)
    _learning(add)
    add("--spm FILE", "take the pieces of this SentencePiece model")
    add("--overwrite", "replace another vocabulary in VOCAB")


def _import(add: Flags) -> None:
    add("model MODEL", "a name on the Hugging Face hub, or a folder")
    add("--out DIR", "a new folder", required=True)
    purpose = "keep only the pieces that these text files use"
    add("--keep-pieces-of PATH", purpose, nargs="+", action="extend")
    add("--revision REVISION", "a branch, tag or commit (default: main)")
    add("--src LANG", "of a Marian model that does not name its languages")
    add("--tgt LANG")


def _prepare(flags: Flags) -> None:
    flags("--out DATA", "the folder to write", required=True)
    flags("--seed N", "of the shuffle and the sample (default: 1)")
    flags("--overwrite", "replace another corpus in DATA")
    add = _corpus(flags)
    add("--aspec-pairs N", "read only the first N training pairs; JE's last are its noisiest")
    add("--tag SYMBOL", "begin each training source with it")
    add = flags.group("monolingual text, for pretraining")
    add("--mono-sample N", "keep N random sentences per language")
    purpose = "add that language's side of the training pairs (default: yes)"
    add("--mono-add-train", purpose, action=argparse.BooleanOptionalAction)
    add = flags.group("vocabulary")
    _learning(add)
    add("--separate-vocab", "one vocabulary per language")
    add("--vocab DATA", "reuse that of `dstrain vocab`, a corpus or a model", action="append")
    add = flags.group("filters of training pairs")
    add("--max-length N", "pieces per side (default: 256; 0: off)")
    add("--max-ratio R", "between the sides' lengths (default: 3; 0: off)")
    add("--keep-empty", "keep pairs with an empty side")
    add("--keep-repeats", "keep repeated pairs")
    add("--keep-overlap", "keep pairs that share a side with dev or test")
    add("--keep-copies", "keep untranslated and wrong-script pairs")


def _show(add: Flags) -> None:
    add("data DATA")
    add("--split SPLIT", "train (default), dev, devtest, test or mono.LANG")


def _extract(add: Flags) -> None:
    add("path PATH", "a dump, or a folder of its parts")
    add("--lang LANG", required=True)
    add("--workers N", "default: all cores")


def _train(add: Flags) -> None:
    _words(add, "RECIPE", "a shipped recipe, such as translate-tiny")
    purpose = "a prepared corpus: a folder or an HTTP URL; several are mixed by data.weights"
    add("--data DATA", purpose, required=True, action="append")
    add("--out RUN", "the run folder; the same command resumes it", required=True)
    add(*_DS_CONFIG)
    add(*_NPROC)
    _slurm(add)
    add("--profile", "trace three early steps, and print where their time goes")
    add = add.group("starting from trained weights")
    add("--init RUN", "a language model for both stacks, or a model to fine-tune")
    add("--init-encoder RUN", "for the encoder alone")
    add("--init-decoder RUN", "for the decoder alone")


def _translate(add: Flags) -> None:
    _models(add)
    add("--input FILE", "default: stdin")
    add("--output FILE", "default: stdout")
    add("--nbest N", "print up to N of: line number TAB score TAB text")
    add("--trace", "show Mask-Predict's iterations on stderr")
    _search(add)


def _score_pairs(add: Flags) -> None:
    _models(add)
    add("--source FILE", required=True)
    add("--target FILE", "a translation a line", required=True)


def _score(add: Flags) -> None:
    add("hypotheses HYP", "files of translations", nargs="*")
    purpose = "repeat it for more references, or put HYP first and list them"
    add("--ref FILE", purpose, required=True, nargs="+", action="append")
    add("--lang LANG", "the language of the translations", required=True)
    add(*_JSON)
    _scoring(add)


def _evaluate(add: Flags) -> None:
    _models(add)
    add("--data DATA", "a prepared corpus", required=True)
    add("--split", "dev, devtest or a test set's name (default: all that it has)", action="append")
    add("--name NAME", "of its folder in RUN/evaluations (default: a digest of the settings)")
    add("--tune", "first pick the length penalty and beam on dev, and store them with the model")
    add("--send-text", "send the translations to an MLflow server too")
    add(*_JSON)
    _search(add)
    _scoring(add)


def _average(add: Flags) -> None:
    add("runs RUN", "one run, or several models with a common past", nargs="+")
    add("--out MODEL", "a new folder", required=True)
    add("--best N", "the run's N best models on the dev set")
    add("--last N", "its N latest")


def _distil(add: Flags) -> None:
    _models(add, has_device=False)
    add("--data DATA", "the prepared corpus to translate", required=True)
    add("--out DATA", "the corpus to write; the command resumes", required=True)
    add("--split SPLIT", "train (default), or mono.LANG in the model's source language")
    add("--tag SYMBOL", "begins each back-translated source (default: <bt>; '' for none)")
    add("--overwrite", "replace another corpus in --out")
    add(*_NPROC)
    _search(add, reranks=False)


def _filter(add: Flags) -> None:
    add("run RUN", "models of the corpus's direction, of its reverse, or of both", nargs="+")
    add("--data DATA", "the prepared corpus to clean", required=True)
    add("--out DATA", "the corpus to write; the command resumes", required=True)
    add("--keep SHARE", "from 0 to 1 (default: every pair that is more likely sound than not)")
    add("--precision", "default: fp32", choices=["fp32", "bf16", "fp16"])
    add("--overwrite", "replace another corpus in --out")
    add(*_NPROC)


def _export(add: Flags) -> None:
    add("run RUN", "a run or its model/")
    add("--to", required=True, choices=["ctranslate2", "transformers"])
    _direction(add)
    add("--out DIR", "a new folder", required=True)
    add("--precision", "default: fp32", choices=["fp32", "bf16", "fp16", "int8"])


def _doctor(add: Flags) -> None:
    add("--data DATA", "a prepared corpus that every rank should see")
    add("--out RUN", "a folder that every rank should write to")
    add(*_NPROC)
    add(*_JSON)


def _mirror(add: Flags) -> None:
    add("folders DIR", "runs, or folders above them", nargs="+")
    add("--watch", "keep sending until stopped")


def _study(add: Flags) -> None:
    _words(add, "STUDY", "a shipped study, such as nakazawa-tiny")
    add("--out DIR", "the same command runs only what is missing", required=True)
    add("--send-text", "send sample translations to an MLflow server too")
    add("--jobs N", "stages that run at once on this machine (default: as many as fit)")
    _slurm(add)
    _corpus(add)
    _scoring(add)


def _study_folder(add: Flags) -> None:
    add("folder DIR", "the study's --out")


def _report(add: Flags) -> None:
    add("folders DIR", "studies, runs, or folders above them", nargs="+")
    add("--out DIR", "where to write (default: DIR if it is one, else here)")
    add("--target-bleu B", "default: the first system's best dev BLEU")
    add("--check", "exit with 1 if a study is not complete")


def _plan(add: Flags) -> None:
    _words(add, "RECIPE|STUDY", "a shipped recipe or study")
    add("--data DATA", "for a recipe: a prepared corpus", action="append")
    add("--out DIR", "for a study: its folder, where its data is prepared")
    add("--devices N,N", "default: 1,2,4,8")
    add("--bandwidth GB/S", "of an all-reduce, as `doctor` measures it")
    add("--seconds S", "of steps in each trial (default: 15)")
    add(*_DS_CONFIG)
    add(*_JSON)
    _corpus(add)


COMMANDS: dict[str, tuple[str, Callable[[Flags], None]]] = {
    "demo": ("run the whole pipeline on a small synthetic corpus", _demo),
    "prepare": ("turn text into a vocabulary and shuffled shards", _prepare),
    "vocab": ("learn one vocabulary for many languages", _vocab),
    "import": ("turn a public pretrained model into one of ours", _import),
    "show": ("print a prepared corpus's pairs: source TAB target", _show),
    "extract": ("print a Wikipedia dump's sentences, one a line", _extract),
    "train": ("train a model, or resume its run", _train),
    "translate": ("translate lines of text", _translate),
    "score": ("give the BLEU, chrF and RIBES of translations", _score),
    "evaluate": ("translate and score dev and test, and record the result", _evaluate),
    "score-pairs": ("give a model's score for each given translation", _score_pairs),
    "average": ("make one model from the mean of several", _average),
    "distil": ("write a teacher's translations, or back-translations, as a corpus", _distil),
    "filter": ("drop the pairs that trained models find misaligned or cut short", _filter),
    "export": ("write a model for CTranslate2 or transformers", _export),
    "study": ("train and compare several systems, here or on Slurm", _study),
    "status": ("show how far a study's stages have come", _study_folder),
    "cancel": ("stop a study", _study_folder),
    "report": ("compare runs, or a study's systems, in tables and plots", _report),
    "plan": ("estimate memory, hours and cost from a short trial", _plan),
    "doctor": ("check and measure the ranks of a job", _doctor),
    "mirror": ("copy run folders to MLflow", _mirror),
}
