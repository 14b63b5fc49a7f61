"""Transformer-base training with Adam, in real tokens/s: dstrain and eole on the same pieces.

python -m benchmarks against_eole CORPUS zh ja WORK EOLE_COMMAND [--steps 24]

Each side counts the tokens that it computes, padding aside. dstrain's sources end in EOS and
eole's do not, so a pair is one token longer in dstrain.
"""

from benchmarks.common import corpus_parser, dstrain_rate, hardware, prepare_for_speed
from benchmarks.peers.eole_runner import BASE, Eole, rates_in

PIECES, TOKENS_PER_UPDATE, INTERVAL = 16000, 4000, 4


def eole_rate(eole: Eole, steps: int) -> float:
    training = {
        "batch_size": 2400, "learning_rate": 1.0, "max_grad_norm": 0, "dropout": [0.1],
        "train_steps": steps, "save_checkpoint_steps": 0,
    }  # fmt: skip
    return max(rates_in(eole.train(BASE, training, INTERVAL)))


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("eole")
    parser.add_argument("--steps", type=int, default=24)
    options = parser.parse_args()
    data, work = prepare_for_speed(options, PIECES), options.work
    theirs = eole_rate(Eole(options.eole, data, work / "eole"), options.steps)
    size = f"train.tokens_per_update={TOKENS_PER_UPDATE}"
    ours = dstrain_rate("imamura-transformer", data, work / "run", options.steps, INTERVAL, size)
    print(
        f"{hardware()}\ndstrain {ours:.0f} tokens/s, eole {theirs:.0f} tokens/s: "
        f"{ours / theirs:.2f} times"
    )


if __name__ == "__main__":
    main()
