"""What each published addition to Mask-Predict is worth on the dev set, at equal updates.

python benchmarks/mask_predict_methods.py CORPUS ja en WORK TEACHER_RUN [--precision bf16]
"""

from pathlib import Path

from common import corpus_parser, prepare, side_file, train

import dstrain

PLAIN = ["train.max_steps=700", "valid.every_steps=0", "objective.correction=0"]


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("teacher", type=Path, help="an autoregressive run on this corpus")
    parser.add_argument("--precision", default="fp32")
    options = parser.parse_args()
    work, languages = options.work, (options.src, options.tgt)
    mono = [f"--mono={each}={side_file(options.corpus, 'train', each)}" for each in languages]
    data = prepare(options, None, f"--vocab={options.teacher}", *mono)
    train("mlm-tiny", data, work / "lm", "train.max_steps=500")
    for name, words in {
        "paper": ["objective.full_masks=false"],
        "full-masks": [],
        "glancing": ["objective.glancing=0.5"],
        "correction": ["objective.correction=0.3"],
        "from-lm": ["--init", work / "lm"],
        "from-teacher": ["--init", options.teacher],
    }.items():
        summary = train("mask-predict-tiny", data, work / name, *PLAIN, *words)
        common = {"data": data, "split": "dev", "precision": options.precision}
        found = [dstrain.evaluate(work / name, iterations=count, **common) for count in (1, 10)]
        scores = [summary["dev_bleu"], *(each["splits"]["dev"]["bleu"] for each in found)]
        print(name, *(f"{score:.1f}" for score in scores))


if __name__ == "__main__":
    main()
