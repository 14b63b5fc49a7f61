"""One model with every direction of several corpora, against a bilingual model for each.

python -m benchmarks directions WORK zh-ja=CORPUS ja-en=CORPUS [--epochs 2] [key=value ...]

Each bilingual model has its own vocabulary, and reads its corpus as many times as the joint model
reads it in that direction. Keys apply to the joint model. With the same WORK, nothing is repeated.
"""

import argparse
import re
from pathlib import Path

import dstrain
from benchmarks.common import DSTRAIN, hardware, run, side_file, train
from dstrain.config.recipe import load_recipe, parse_overrides
from dstrain.data.prepared import PreparedCorpus
from dstrain.evaluation.scores import corpus_bleu
from dstrain.training.task import Task

RECIPE, SPLITS = "translate-tiny", ("dev", "test")
# One validation, at the end, so that every model is scored after the epochs that it was given.
COMMON = ["valid.every_steps=0", "tracking.mlflow=false"]


def language_of(text: str) -> str:
    """By script. Text with a few words left untranslated still counts as its own language."""
    kana, han, words = (
        len(re.findall(pattern, text))
        for pattern in ("[\u3041-\u3096]", "[\u4e00-\u9fff]", "[A-Za-z]+")
    )
    # Japanese grammar is in hiragana, and technical Chinese and Japanese hold many Latin words.
    if 4 * (kana + han) <= words:
        return "en"
    return "ja" if 10 * kana > kana + han else "zh"


def prepare(out: Path, corpus: Path, source: str, target: str, *flags: object) -> Path:
    splits = [word for split in ("train", *SPLITS) for word in (f"--{split}", corpus / split)]
    run(*DSTRAIN, "prepare", "--out", out, "--src", source, "--tgt", target, *splits, *flags)
    return out


def describe(model: Path, data: Path, source: str, target: str) -> str:
    translator, parts = dstrain.Translator.load(model, src=source, tgt=target), []
    for split in SPLITS:
        sources, references = zip(*PreparedCorpus(data).lines(split), strict=True)
        outputs = translator.translate(sources)
        parts.append(f"{split} BLEU {corpus_bleu(outputs, references, target):.1f}")
    # A reference may be only a name or a command, which is in no language.
    judged = [x for x, y in zip(outputs, references, strict=True) if language_of(y) == target]
    share = sum(language_of(output) == target for output in judged) / len(judged)
    return f"{', '.join(parts)}, {share:.1%} of {len(judged)} test outputs in {target}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("words", nargs="+", help="SRC-TGT=CORPUS, or key=value")
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--pieces", type=int, default=12000, help="of the joint vocabulary")
    options = parser.parse_intermixed_args()
    work, found = options.work, [re.fullmatch(r"(\w+)-(\w+)=(.+)", x) for x in options.words]
    corpora = {(each[1], each[2]): Path(each[3]) for each in found if each}
    settings = [word for word, each in zip(options.words, found, strict=True) if not each]
    settings += ["data.both_directions=true", f"train.max_epochs={options.epochs}"]
    print(hardware(), flush=True)

    if not (vocabulary := work / "vocab").exists():
        texts = [f"{x}={side_file(path, 'train', x)}" for xs, path in corpora.items() for x in xs]
        run(*DSTRAIN, "vocab", "--out", vocabulary, "--vocab-size", options.pieces, *texts)
    joint_data = [
        prepare(work / f"joint-{'-'.join(pair)}", path, *pair, "--vocab", vocabulary)
        for pair, path in corpora.items()
    ]
    others = [word for data in joint_data[1:] for word in ("--data", data)]
    summary = train(RECIPE, joint_data[0], work / "joint", *others, *COMMON, *settings)
    print(f"joint: {summary['steps']} updates, {summary['hours'] * 60:.1f} minutes", flush=True)

    recipe = load_recipe(RECIPE, parse_overrides(settings))
    task = Task.plan(recipe, *map(PreparedCorpus, joint_data))
    for name, repeats in task.repeats().items():
        direction, epochs = task.sources[name].direction, round(repeats * options.epochs, 3)
        corpus = corpora.get(direction) or corpora[direction[::-1]]
        data = prepare(work / f"data-{direction}", corpus, *direction)
        print(f"{direction} joint: {describe(work / 'joint', data, *direction)}", flush=True)
        alone = work / f"alone-{direction}-{epochs}"
        summary = train(RECIPE, data, alone, *COMMON, f"train.max_epochs={epochs}")
        cost = f"{epochs} epochs, {summary['steps']} updates, {summary['hours'] * 60:.1f} minutes"
        print(f"{direction} alone: {describe(alone, data, *direction)}; {cost}", flush=True)


if __name__ == "__main__":
    main()
