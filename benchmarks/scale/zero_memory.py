"""Peak memory per rank under each ZeRO stage, then ZeRO-3 within a cap that one rank cannot keep.

python -m benchmarks zero_memory CORPUS zh ja WORK [--cap-gb 4.0]

As a scheduler would, the benchmark kills a job once any rank's resident memory passes the cap.
"""

import shutil
import subprocess
import time
from contextlib import suppress

import psutil

from benchmarks.common import DSTRAIN, corpus_parser, metrics, prepare_for_speed, train

SETTINGS = [
    "optimizer.name=adam", "optimizer.lr=1e-4", "model.dropout=0", "train.tokens_per_update=600",
    "model.encoder_layers=8", "model.decoder_layers=8",
    "log.every_steps=1", "average.keep=0", "checkpoint.keep=1", "tracking.mlflow=false",
]  # fmt: skip


def within(cap_gb: float, words: list[object]) -> str:
    with psutil.Popen(list(map(str, words)), stdout=subprocess.DEVNULL) as job:
        peak = 0.0
        while job.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(each.memory_info().rss / 1e9 for each in [job, *job.children()]))
            if peak > cap_gb:
                job.kill()
            time.sleep(0.01)
    return f"exit status {job.returncode}, peak {peak:.2f} GB"


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--cap-gb", type=float, default=4.0)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--only-capped", action="store_true")
    options = parser.parse_args()
    data, out = prepare_for_speed(options, 4000), options.work / "run"
    for stage in range(0 if options.only_capped else 4):
        layout = ["--nproc=2", f"--ds-config=zero{stage}_{options.precision}", "train.max_steps=2"]
        found = train("translate-big", data, out, *layout, *SETTINGS)
        print(f"ZeRO-{stage}: {found['peak_memory_gb']:.2f} GB, {found['parameters']:,} parameters")
        shutil.rmtree(out)
    command = [*DSTRAIN, "train", "translate-big", "--data", data, "--out", out, *SETTINGS]
    for ranks, stage, steps in ((1, 0, 2), (2, 3, 2), (2, 3, 4)):
        layout = [f"--nproc={ranks}", f"--ds-config=zero{stage}_{options.precision}"]
        ending = within(options.cap_gb, [*command, *layout, f"train.max_steps={steps}"])
        print(f"{ranks} x ZeRO-{stage}, to step {steps}: {ending}, {len(metrics(out))} steps taken")


if __name__ == "__main__":
    main()
