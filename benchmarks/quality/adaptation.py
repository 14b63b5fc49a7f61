"""Fine-tuning on a few pairs of a new domain, with and without the old corpus mixed in.

python -m benchmarks adaptation OLD ja en WORK NEW [--pairs 2000]

The same command resumes.
"""

from pathlib import Path

import dstrain
from benchmarks.common import corpus_parser, hardware, prepare, train
from benchmarks.small_corpus import bleu, sampled

EPOCHS_ALONE = 40


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("new", type=Path)
    parser.add_argument("--pairs", type=int, default=2000)
    options = parser.parse_args()
    work, old = options.work, prepare(options, None)
    text = sampled(options.new, [options.src, options.tgt], options.pairs, work / "text")
    parent, new, own = work / "parent", work / "new", work / "new-own-pieces"
    train("translate-tiny", old, parent, "train.max_epochs=3")
    dstrain.prepare(out=new, vocab=parent, **text)
    dstrain.prepare(out=own, vocab_size=2000, **text)
    train("translate-tiny", own, work / "alone", f"train.max_epochs={EPOCHS_ALONE}")
    steps = train("finetune", new, work / "tuned", "--init", parent)["steps"]
    mixing = "--data", old, "data.weights=1,1", f"train.max_steps={2 * steps}"
    train("finetune", new, work / "mixed", "--init", parent, *mixing)
    print(f"{hardware()}\n\n| System | New dev | New test | Old dev | Old test |")
    for name in ("parent", "alone", "tuned", "mixed"):
        print(f"| {name} | {bleu(work / name, new)} | {bleu(work / name, old)} |", flush=True)


if __name__ == "__main__":
    main()
