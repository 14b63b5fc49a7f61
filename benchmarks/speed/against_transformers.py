"""Masked-LM training in tokens/s: dstrain and transformers' BertForMaskedLM.

python -m benchmarks against_transformers CORPUS zh ja WORK TRANSFORMERS_PYTHON [--steps 10]

Both have 6 layers of width 512, 16,000 pieces, 32 windows of 256 tokens, 15% masked, dropout 0.1
(on attention too) and fused AdamW. The peer needs: pip install torch transformers
"""

import json
from pathlib import Path

import numpy as np

from benchmarks.common import (
    PEER_ENVIRONMENT,
    PEERS,
    corpus_parser,
    dstrain_rate,
    hardware,
    interval_rates,
    prepare_for_speed,
    run,
    side_file,
)
from dstrain.config.recipe import load_recipe
from dstrain.config.schema import Recipe
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.sentencepiece import SentencePieceTokenizer
from dstrain.runtime.devices import choose_device, has_native_bf16

RECIPE, PIECES, INTERVAL = "nakazawa-mlm", 16000, 2


def prepare_text(options) -> Path:
    mono = f"{options.tgt}={side_file(options.corpus, 'train', options.tgt)}"
    return prepare_for_speed(options, PIECES, "--mono", mono)


def transformers_rates(
    python: str, data: Path, steps: int, interval: int, windows: int, recipe: Recipe
) -> list[float]:
    """With the recipe's shape, masking and dropout."""
    model = recipe.model
    shape = {
        "vocab_size": PIECES,
        "hidden_size": model.width,
        "num_hidden_layers": model.encoder_layers,
        "num_attention_heads": model.heads,
        "intermediate_size": model.feed_forward_width,
        "hidden_dropout_prob": model.dropout,
        "attention_probs_dropout_prob": model.dropout * model.attention_dropout,
    }
    text, tokens = PreparedCorpus(data).read_split("train")[1], data.parent / "tokens.npy"
    np.save(
        tokens,
        np.resize(
            SentencePieceTokenizer.special.framed(text, start=False, end=True).tokens,
            (steps, windows, 256),
        ),
    )
    device = choose_device()
    arguments = {"tokens": str(tokens), "shape": shape, "interval": interval}
    arguments |= {"mask_rate": recipe.objective.mask_rate}
    arguments |= {"device": device.type, "uses_bf16": has_native_bf16(device)}
    peer = PEERS / "bert_loop.py"
    times = json.loads(run(python, peer, json.dumps(arguments), env=PEER_ENVIRONMENT))
    return interval_rates([windows * 256] * steps, times, interval)


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("python")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    data, steps = prepare_text(options), (options.steps, INTERVAL)
    size = {"model.width": 512, "model.feed_forward_width": 2048}
    recipe, words = load_recipe(RECIPE, size), [f"{key}={value}" for key, value in size.items()]
    theirs = max(transformers_rates(options.python, data, *steps, 32, recipe))
    ours = dstrain_rate(RECIPE, data, options.work / "run", *steps, *words)
    print(
        f"{hardware()}\ndstrain {ours:.0f} tokens/s, transformers {theirs:.0f} tokens/s: "
        f"{ours / theirs:.2f} times"
    )


if __name__ == "__main__":
    main()
