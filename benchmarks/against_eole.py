"""Transformer-base training with Adam, in real tokens/s: dstrain and eole on the same pieces.

Each side counts the tokens that it computes, padding aside. dstrain's sources end in EOS and
eole's do not, so a pair is one token longer in dstrain.

python benchmarks/against_eole.py CORPUS zh ja WORK EOLE_COMMAND [--steps 24]

eole goes in a virtual environment of its own: pip install torch==2.13.0 eole==0.6.4 aiohttp
"""

import re
import subprocess
from collections import Counter
from pathlib import Path

import torch
import yaml
from common import PEER_ENVIRONMENT, corpus_parser, dstrain_rate, hardware, prepare_for_speed, run

from dstrain.data.prepared import PreparedCorpus
from dstrain.hardware import has_native_bf16

PIECES, TOKENS_PER_UPDATE, WARM_UP_STEPS = 16000, 4000, 6


def write_eole_inputs(data: Path, folder: Path) -> None:
    """Piece ids as words, so that both sides train on exactly the same tokens."""
    counts = Counter(dict.fromkeys(range(4, PIECES), 1))
    for name, side in zip(("src", "tgt"), PreparedCorpus(data).read_split("train"), strict=True):
        (folder / f"train.{name}").write_text(
            "".join(" ".join(map(str, ids)) + "\n" for ids in side.to_lists())
        )
        counts.update(side.tokens.tolist())
    (folder / "vocab.tsv").write_text(
        "".join(f"{piece}\t{count}\n" for piece, count in counts.most_common())
    )


def eole_rate(command: str, folder: Path, steps: int) -> float:
    uses_bf16 = has_native_bf16(torch.device("cpu"))
    training = {
        "model_path": "eole-model", "world_size": 1, "gpu_ranks": [], "num_workers": 0,
        "compute_dtype": "bf16" if uses_bf16 else "fp32", "use_amp": uses_bf16,
        "self_attn_backend": "pytorch", "log_attention_entropy": False,
        # One bucket for the whole corpus gives eole its least padding.
        "bucket_size": 262144, "batch_type": "tokens", "batch_size": 2400,
        "normalization": "tokens",
        "optim": "adam", "adam_beta2": 0.98, "learning_rate": 1.0, "decay_method": "noam",
        "max_grad_norm": 0, "label_smoothing": 0.1, "dropout": [0.1], "attention_dropout": [0.0],
        "param_init_method": "xavier_uniform", "train_steps": steps, "save_checkpoint_steps": 0,
    }  # fmt: skip
    model = {
        "architecture": "transformer", "layers": 6, "hidden_size": 512, "heads": 8,
        "transformer_ff": 2048, "share_embeddings": True, "share_decoder_embeddings": True,
        "embeddings": {"word_vec_size": 512, "position_encoding_type": "SinusoidalInterleaved"},
    }  # fmt: skip
    config = {
        "seed": 1, "report_every": WARM_UP_STEPS, "share_vocab": True, "src_vocab": "vocab.tsv",
        "src_vocab_size": PIECES, "training": training, "model": model,
        "data": {"corpus_1": {"path_src": "train.src", "path_tgt": "train.tgt"}},
    }  # fmt: skip
    (folder / "eole.yaml").write_text(yaml.safe_dump(config))
    log = run(
        command,
        "train",
        "-config",
        "eole.yaml",
        cwd=folder,
        env=PEER_ENVIRONMENT,
        stderr=subprocess.STDOUT,
    )
    (folder / "eole.log").write_text(log)
    tokens = seconds = 0.0
    for report in re.findall(r"bsz: +(\d+)/ *(\d+)/ *\d+; +(\d+)/ *(\d+) tok/s", log)[1:]:
        source, target, source_rate, target_rate = map(int, report)
        seconds += (source + target) / (source_rate + target_rate)
        tokens += source + target
    return tokens / seconds


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("eole")
    parser.add_argument("--steps", type=int, default=24)
    options = parser.parse_args()
    data = prepare_for_speed(options, PIECES)
    write_eole_inputs(data, options.work)
    theirs = eole_rate(options.eole, options.work, options.steps)
    ours = dstrain_rate(
        "imamura-transformer",
        data,
        options.work / "run",
        options.steps,
        WARM_UP_STEPS,
        f"train.tokens_per_update={TOKENS_PER_UPDATE}",
    )
    print(
        f"{hardware()}\ndstrain {ours:.0f} tokens/s, eole {theirs:.0f} tokens/s: "
        f"{ours / theirs:.2f} times"
    )


if __name__ == "__main__":
    main()
