"""What each published addition to Mask-Predict is worth on the dev set, at equal time.

python benchmarks/mask_predict_methods.py CORPUS ja en WORK TEACHER_RUN [--minutes 2]
"""

from pathlib import Path

from common import corpus_parser, prepare, side_file, train

import dstrain

SHORT_RUN = ["train.tokens_per_update=2048", "valid.every_steps=0"]
MASKS_ALONE = "model.left_to_right=false"


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("teacher", type=Path, help="an autoregressive run on this corpus")
    parser.add_argument("--minutes", type=float, default=2)
    options = parser.parse_args()
    work, languages = options.work, (options.src, options.tgt)
    mono = [f"--mono={each}={side_file(options.corpus, 'train', each)}" for each in languages]
    data = prepare(options, None, f"--vocab={options.teacher}", *mono)
    common = [f"train.max_minutes={options.minutes}", *SHORT_RUN]
    train("mlm-tiny", data, work / "lm", *common)
    for name, words in {
        "paper": [MASKS_ALONE, "objective.full_masks=false"],
        "full-masks": [MASKS_ALONE],
        "glancing": [MASKS_ALONE, "objective.glancing=0.5"],
        "correction": [MASKS_ALONE, "objective.correction=0.3"],
        "left-to-right": [],
        "from-lm": ["--init", work / "lm"],
        "from-teacher": ["--init", options.teacher],
    }.items():
        steps = train("mask-predict-tiny", data, work / name, *common, *words)["steps"]
        found = [
            dstrain.evaluate(work / name, data=data, split="dev", iterations=n) for n in (1, 10)
        ]
        print(name, steps, *(f"{each['splits']['dev']['bleu']:.1f}" for each in found), flush=True)


if __name__ == "__main__":
    main()
