"""What translate-tiny's own regularisation gains on a few pairs, at equal time.

python -m benchmarks small_corpora CORPUS ja en WORK [--minutes 15] [--pieces 2000] [VARIANT ...]

A variant is `default`, or keys joined by commas. The same command resumes.
"""

import dstrain
from benchmarks.common import corpus_parser, hardware, train
from benchmarks.small_corpus import bleu, sampled


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("variants", nargs="*", default=["default", "train.regularise=false"])
    parser.add_argument("--pairs", type=int, default=5000)
    parser.add_argument("--pieces", type=int, default=2000)
    parser.add_argument("--minutes", type=float, default=15)
    options = parser.parse_intermixed_args()
    work, data = options.work, options.work / "data"
    text = sampled(options.corpus, [options.src, options.tgt], options.pairs, work / "text")
    dstrain.prepare(out=data, vocab_size=options.pieces, **text)
    print(f"{hardware()}\n\n| Variant | Epochs | Dev BLEU | Test BLEU |")
    for variant in options.variants:
        keys = [] if variant == "default" else variant.split(",")
        limit = f"train.max_minutes={options.minutes}"
        epochs = train("translate-tiny", data, work / variant, limit, *keys)["epoch"]
        print(f"| {variant} | {epochs:.0f} | {bleu(work / variant, data)} |", flush=True)


if __name__ == "__main__":
    main()
