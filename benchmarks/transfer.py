"""What pretraining is worth: translate-tiny from mlm-tiny, and from scratch, update for update.

python benchmarks/transfer.py CORPUS zh ja WORK MONO [--minutes 15] [--updates 300]

MONO holds train.zh and train.ja, plain or compressed.
"""

import json
from pathlib import Path

from common import corpus_parser, hardware, prepare, side_file
from quality import test_scores, timed_training


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("mono", type=Path)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--updates", type=int, default=300)
    options = parser.parse_args()
    lm = options.work / "lm"
    mono = [
        f"--mono={language}={side_file(options.mono, 'train', language)}"
        for language in (options.src, options.tgt)
    ]
    data = prepare(options, 8000, *mono)
    pretraining = timed_training("mlm-tiny", data, lm, f"train.max_minutes={options.minutes}")
    print(hardware(), json.dumps(pretraining), sep="\n", flush=True)
    limits = [f"train.max_steps={options.updates}", f"valid.every_steps={options.updates // 3}"]
    for name, flags in (("pretrained", ["--init", lm]), ("scratch", [])):
        out = options.work / name
        summary = timed_training("translate-tiny", data, out, *limits, *flags)
        earlier = summary["total_hours"] - summary["hours"]
        for line in map(json.loads, (out / "metrics.jsonl").read_text().splitlines()):
            if "dev_bleu" in line:
                print(
                    f"{name}: {line['step']} updates, {60 * (earlier + line['hours']):.1f} "
                    f"minutes in all, dev BLEU {line['dev_bleu']:.1f}"
                )
        print(
            name, json.dumps(test_scores(out, options.corpus, options.src, options.tgt)), flush=True
        )


if __name__ == "__main__":
    main()
