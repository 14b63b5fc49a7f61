"""Mask-Predict's BLEU as a share of the autoregressive model's, at equal training time.

python -m benchmarks mask_predict CORPUS ja en WORK [--minutes 12] [--no-teacher] [--rerank]

The run on the teacher's translations also starts from its weights. Finished runs in WORK are kept.
"""

import json

from benchmarks.common import DSTRAIN, corpus_parser, hardware, prepare, run, train


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=12)
    parser.add_argument("--no-teacher", action="store_true")
    parser.add_argument("--rerank", action="store_true", help="also with the teacher as the judge")
    parser.add_argument("--teacher-beam", type=int, default=5)
    options = parser.parse_args()
    work, data = options.work, prepare(options, 4000)
    limit, teacher = f"train.max_minutes={options.minutes}", work / "autoregressive"
    summaries = {teacher: train("translate-tiny", data, teacher, limit)}
    summaries[work / "parallel"] = train("mask-predict-tiny", data, work / "parallel", limit)
    if not options.no_teacher:
        taught, beam = work / "taught-data", f"--beam={options.teacher_beam}"
        run(*DSTRAIN, "distil", teacher, "--data", data, "--out", taught, beam)
        out = work / "taught"
        summaries[out] = train("mask-predict-tiny", taught, out, limit, "--init", teacher)
    print(hardware())
    first = None
    for folder, summary in summaries.items():
        judges = [[]]
        if options.rerank and folder != teacher:
            judges.append(["--rerank", teacher])
        for flags in judges:
            command = [*DSTRAIN, "evaluate", folder, "--data", data, "--json", *flags]
            splits = json.loads(run(*command))["splits"]
            dev, test = splits["dev"]["bleu"], splits["test"]["bleu"]
            first = first or test
            print(
                f"{folder.name}{', reranked' * bool(flags)}: {summary['steps']} updates, "
                f"dev {dev:.1f}, test {test:.1f} ({test / first:.1%})"
            )


if __name__ == "__main__":
    main()
