"""Test BLEU of a recipe on a real corpus, through the commands, with the whole command's time.

python benchmarks/quality.py CORPUS zh ja WORK [--recipe translate-tiny] [train.max_minutes=15 ...]
"""

import json
import time
from pathlib import Path

from common import DSTRAIN, corpus_parser, hardware, prepare, run, side_file, train


def test_scores(model: Path, corpus: Path, src: str, tgt: str) -> dict[str, object]:
    output, start = model / f"test.{tgt}", time.perf_counter()
    run(*DSTRAIN, "translate", model, "--input", side_file(corpus, "test", src), "--output", output)
    seconds = time.perf_counter() - start
    (scores,) = json.loads(
        run(
            *DSTRAIN,
            "score",
            "--lang",
            tgt,
            "--ref",
            side_file(corpus, "test", tgt),
            output,
            "--json",
        )
    )
    return {
        "test_bleu": scores["bleu"],
        "test_chrf": scores["chrf"],
        "signature": scores["signature"],
        "translate_seconds": seconds,
    }


def timed_training(recipe: str, data: Path, out: Path, *words: object) -> dict[str, object]:
    start = time.perf_counter()
    summary = train(recipe, data, out, *words)
    return summary | {"command_seconds": time.perf_counter() - start}


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("settings", nargs="*", default=["train.max_minutes=15"])
    parser.add_argument("--recipe", default="translate-tiny")
    parser.add_argument("--pieces", type=int, default=8000)
    options = parser.parse_intermixed_args()
    data, out = prepare(options, options.pieces), options.work / "run"
    result = timed_training(options.recipe, data, out, *options.settings)
    result |= test_scores(out, options.corpus, options.src, options.tgt)
    print(json.dumps(result | {"hardware": hardware()}, indent=2))


if __name__ == "__main__":
    main()
