"""An outside word segmenter, such as KyTea: a line in, its words out, separated by spaces."""

import io
import subprocess
from collections.abc import Sequence

from dstrain.base.errors import UserError
from dstrain.corpus.lines import decode_lines


def segment(command: str, lines: Sequence[str]) -> list[str]:
    # Some segmenters skip blank lines. Sentences reach the shell's command only through stdin.
    filled = [line for line in lines if line.strip()]
    text = "".join(f"{line}\n" for line in filled).encode()
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], input=text, capture_output=True
    )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(
            f"--segmenter `{command}` failed with status {done.returncode} "
            f"({reason or 'no message'}). Check the command."
        )
    outputs = list(decode_lines(io.BytesIO(done.stdout), f"The output of `{command}`"))
    if len(outputs) != len(filled):
        raise UserError(
            f"--segmenter `{command}` printed {len(outputs)} lines for {len(filled)}. It must "
            "print each line's words on one line."
        )
    if sum(map(len, "".join(outputs).split())) > 1.5 * sum(map(len, filled)) + 20:
        raise UserError(
            f"--segmenter `{command}` prints more than the words. Turn its tags off, as in "
            "`kytea -notags`."
        )
    segmented = iter(outputs)
    return [next(segmented) if line.strip() else "" for line in lines]
