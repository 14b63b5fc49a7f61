"""A public encoder, fine-tuned on a few pairs, against translate-tiny from scratch.

python -m benchmarks pretrained CORPUS zh ja WORK MODEL [--pairs 5000] [--epochs 20 40 80]

translate-tiny runs once for each number of epochs. The same command resumes.
"""

import dstrain
from benchmarks.common import corpus_parser, hardware, train
from benchmarks.small_corpus import bleu, sampled


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("model")
    parser.add_argument("settings", nargs="*", help="keys of the fine-tuned run")
    parser.add_argument("--pairs", type=int, default=5000)
    parser.add_argument("--epochs", type=int, nargs="*", default=[20, 40, 80])
    options = parser.parse_intermixed_args()
    work = options.work
    text = sampled(options.corpus, [options.src, options.tgt], options.pairs, work / "text")
    print(f"{hardware()}\n\n| System | Hours | Dev BLEU | Test BLEU |")

    def row(name: str, recipe: str, data: str, *words: object) -> None:
        hours = train(recipe, work / data, work / name, *words)["hours"]
        print(f"| {name} | {hours:.2f} | {bleu(work / name, work / data)} |", flush=True)

    if not (parent := work / "parent").exists():
        files = list((work / "text").iterdir())
        dstrain.import_model(options.model, out=parent, keep_pieces_of=files)
    dstrain.prepare(out=work / "their-pieces", vocab=parent, **text)
    row("finetune", "finetune", "their-pieces", "--init", parent, *options.settings)
    dstrain.prepare(out=work / "own-pieces", vocab_size=4000, **text)
    for epochs in options.epochs:
        row(f"scratch-{epochs}", "translate-tiny", "own-pieces", f"train.max_epochs={epochs}")


if __name__ == "__main__":
    main()
