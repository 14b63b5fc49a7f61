"""Masked-LM training in tokens/s: dstrain and transformers' BertForMaskedLM.

python benchmarks/against_transformers.py CORPUS zh ja WORK TRANSFORMERS_PYTHON [--steps 8]

Both have 6 layers of width 512, 16,000 pieces, 32 windows of 256 tokens, 15% masked, dropout 0.1
(on attention too) and fused AdamW. The peer needs: pip install torch==2.13.0 transformers==5.27.1
"""

from pathlib import Path

import numpy as np
import torch
from common import (
    PEER_ENVIRONMENT,
    corpus_parser,
    dstrain_rate,
    hardware,
    prepare_for_speed,
    run,
    side_file,
)

from dstrain.data.prepared import PreparedCorpus
from dstrain.hardware import has_native_bf16

PIECES, WARM_UP_STEPS = 16000, 4


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("python")
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    tokens = options.work / "tokens.npy"
    mono = f"{options.tgt}={side_file(options.corpus, 'train', options.tgt)}"
    data = prepare_for_speed(options, PIECES, "--mono", mono)
    (text,) = PreparedCorpus(data).read_split(f"mono.{options.tgt}")
    np.save(
        tokens,
        text.framed(start=False, end=True).tokens[: options.steps * 8192].reshape(-1, 32, 256),
    )

    precision = "bf16" if has_native_bf16(torch.device("cpu")) else "fp32"
    peer = Path(__file__).with_name("bert_loop.py")
    theirs = float(
        run(options.python, peer, tokens, PIECES, WARM_UP_STEPS, precision, env=PEER_ENVIRONMENT)
    )
    size = ["model.width=512", "model.feed_forward_width=2048"]
    ours = dstrain_rate(
        "nakazawa-mlm", data, options.work / "run", options.steps, WARM_UP_STEPS, *size
    )
    print(
        f"{hardware()}\ndstrain {ours:.0f} tokens/s, transformers {theirs:.0f} tokens/s: "
        f"{ours / theirs:.2f} times"
    )


if __name__ == "__main__":
    main()
