"""What `filter` drops from a corpus with a fifth of its pairs spoilt, and what training gains.

python -m benchmarks filtering CORPUS zh ja WORK [--pairs 60000] [--epochs 1] [--steps 1000]

The judge is trained on the spoilt corpus, in both directions. The same command resumes.
"""

import random

import dstrain
from benchmarks.common import corpus_parser, hardware, train
from benchmarks.small_corpus import bleu, sampled


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--pairs", type=int, default=60000)
    parser.add_argument("--epochs", type=float, default=1, help="of the judge")
    parser.add_argument("--steps", type=int, default=1000, help="on each corpus; 0 trains none")
    options, draw = parser.parse_args(), random.Random(1)
    work, languages = options.work, [options.src, options.tgt]
    text = sampled(options.corpus, languages, options.pairs, work / "text")
    dstrain.prepare(out=work / "clean", **text)
    pairs = list(dstrain.show(work / "clean"))
    faults = {
        "misaligned": lambda _: draw.choice(pairs)[1],
        "cut short": lambda target: target[: round(len(target) * draw.uniform(0.2, 0.6))],
        "wrong language": lambda _: draw.choice(pairs)[0],
    }
    kinds = draw.choices(["sound", *faults], [12, 1, 1, 1], k=len(pairs))
    rows = [(x, faults.get(kind, str)(y)) for (x, y), kind in zip(pairs, kinds, strict=True)]
    for language, side in zip(languages, zip(*rows, strict=True), strict=True):
        (work / f"spoilt.{language}").write_text("".join(f"{x}\n" for x in side), "utf-8")
    dstrain.prepare(out=work / "noisy", vocab=work / "clean", **text | {"train": work / "spoilt"})
    keys = "data.both_directions=true", f"train.max_epochs={options.epochs}", "valid.every_steps=0"
    train("translate-tiny", work / "noisy", work / "judge", *keys)
    dstrain.filter(work / "judge", data=work / "noisy", out=work / "filtered")

    print(f"{hardware()}\n\n| Pairs | Count | Dropped by prepare | And by filter |")
    left = [set(dstrain.show(work / name)) for name in ("noisy", "filtered")]
    for wanted in ("sound", *faults):
        own = {row for row, kind in zip(rows, kinds, strict=True) if kind == wanted}
        shares = " | ".join(f"{len(own - each) / len(own):.1%}" for each in left)
        print(f"| {wanted} | {len(own)} | {shares} |", flush=True)
    for name in ["clean", "filtered", "noisy"] if options.steps else []:
        train(
            "translate-tiny", work / name, work / f"on-{name}", f"train.max_steps={options.steps}"
        )
        print(f"{name}, dev and test BLEU: {bleu(work / f'on-{name}', work / name)}", flush=True)


if __name__ == "__main__":
    main()
