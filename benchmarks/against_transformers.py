"""Masked-LM training in tokens/s: dstrain and transformers' BertForMaskedLM.

python benchmarks/against_transformers.py CORPUS zh ja WORK TRANSFORMERS_PYTHON [--steps 10]

Both have 6 layers of width 512, 16,000 pieces, 32 windows of 256 tokens, 15% masked, dropout 0.1
(on attention too) and fused AdamW. The peer needs: pip install torch==2.13.0 transformers==5.27.1
"""

import json
from pathlib import Path

import numpy as np
from common import (
    PEER_ENVIRONMENT,
    corpus_parser,
    dstrain_rate,
    fastest_rate,
    hardware,
    prepare_for_speed,
    run,
    side_file,
)

from dstrain.data.prepared import PreparedCorpus
from dstrain.hardware import choose_device, has_native_bf16

PIECES, STRETCH = 16000, 2


def prepare_text(options) -> Path:
    mono = f"{options.tgt}={side_file(options.corpus, 'train', options.tgt)}"
    return prepare_for_speed(options, PIECES, "--mono", mono)


def transformers_rate(
    python: str, data: Path, steps: int, stretch: int, windows: int, **settings: float
) -> float:
    text, tokens = PreparedCorpus(data).read_split("train")[1], data.parent / "tokens.npy"
    np.save(tokens, np.resize(text.framed(start=False, end=True).tokens, (steps, windows, 256)))
    device = choose_device()
    arguments = {"tokens": str(tokens), "pieces": PIECES, "stretch": stretch, **settings}
    arguments |= {"device": device.type, "uses_bf16": has_native_bf16(device)}
    peer = Path(__file__).with_name("bert_loop.py")
    times = json.loads(run(python, peer, json.dumps(arguments), env=PEER_ENVIRONMENT))
    return fastest_rate([windows * 256] * steps, times, stretch)


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("python")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    data, steps = prepare_text(options), (options.steps, STRETCH)
    theirs = transformers_rate(
        options.python, data, *steps, 32, layers=6, mask_rate=0.15, dropout=0.1
    )
    size = ["model.width=512", "model.feed_forward_width=2048"]
    ours = dstrain_rate("nakazawa-mlm", data, options.work / "run", *steps, *size)
    print(
        f"{hardware()}\ndstrain {ours:.0f} tokens/s, transformers {theirs:.0f} tokens/s: "
        f"{ours / theirs:.2f} times"
    )


if __name__ == "__main__":
    main()
