"""Beam search with Transformer-base, in sentences/s: dstrain and eole at a fixed output length.

python -m benchmarks against_eole_decoding CORPUS zh ja WORK EOLE_COMMAND [--sentences 128]

The weights are untrained, which costs the same. Loading is left out on both sides.
"""

import re
import time

import torch

from benchmarks.common import corpus_parser, hardware, prepare_for_speed, untrained_model
from benchmarks.peers.eole_runner import BASE, PRECISION, Eole
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentences import Sentences
from dstrain.decoding.beam import beam_search
from dstrain.runtime.devices import DTYPES, keep_freed_memory

PIECES, BEAM, BATCH, LENGTH = 16000, 5, 32, 25


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("eole")
    parser.add_argument("--sentences", type=int, default=128)
    options = parser.parse_args()
    data = prepare_for_speed(options, PIECES)
    sources = PreparedCorpus(data).read_split("test")[0].to_lists()[: options.sentences]
    sources.sort(key=len)

    eole = Eole(options.eole, data, options.work / "eole")
    eole.train(BASE, {"batch_size": 300, "train_steps": 1, "save_checkpoint_steps": 1}, 1)
    search = {"beam_size": BEAM, "batch_size": BATCH, "max_length_ratio": 0}
    outputs, log = eole.translate(sources, min_length=LENGTH, max_length=LENGTH + 1, **search)
    parts = re.findall(r"(?:Step 0 time|including all) \(s\): ([\d.]+)", log)
    theirs = len(sources) / sum(map(float, parts))

    keep_freed_memory()
    torch.manual_seed(0)
    model = untrained_model("imamura-transformer", data).transformer.to(DTYPES[PRECISION])
    start, found = time.perf_counter(), []
    for first in range(0, len(sources), BATCH):
        batch = Sentences.from_lists(sources[first : first + BATCH])
        found += beam_search([model], batch, [LENGTH] * len(batch), BEAM)
    ours = len(sources) / (time.perf_counter() - start)
    assert {len(best.tokens) for best, *_ in found} == {LENGTH}
    print(f"{hardware()}\neole wrote {sum(map(len, outputs)) / len(outputs):.1f} pieces a sentence")
    print(f"dstrain {ours:.1f} sentences/s, eole {theirs:.1f}: {ours / theirs:.2f} times")


if __name__ == "__main__":
    main()
