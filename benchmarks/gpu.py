"""On one GPU: `translate-big` and `mlm-base` against the matmul rate, and against transformers.

python benchmarks/gpu.py CORPUS ja en WORK [--transformers PYTHON] [--steps 40] [key=value ...]

Each recipe runs eagerly and compiled, with Adam and with Muon, in the device's default precision.
"""

from against_transformers import PIECES, prepare_text, transformers_rate
from common import corpus_parser, dstrain_rate, hardware

from dstrain.config.recipe import load_recipe

STRETCH = 10
LAYOUTS = {
    "eager, Adam": ["train.compile=false", "optimizer.name=adam", "optimizer.lr=1e-4"],
    "compiled, Adam": ["optimizer.name=adam", "optimizer.lr=1e-4"],
    "compiled, Muon": ["--profile"],
}


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--transformers", metavar="PYTHON")
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_intermixed_args()
    data, steps = prepare_text(options), options.steps
    print(f"{hardware()}, {PIECES:,} pieces")
    for recipe, words in (("translate-big", []), ("mlm-base", ["objective.streams=true"])):
        for name, layout in LAYOUTS.items():
            out, settings = options.work / f"{recipe}, {name}", [*words, *layout, *options.settings]
            rate = dstrain_rate(recipe, data, out, steps, STRETCH, *settings)
            print(f"{recipe}, {name}: {rate:,.0f} tokens/s", flush=True)
    if options.transformers:
        # mlm-base's shape, batch, masking and dropout.
        layers = load_recipe("mlm-base").model.encoder_layers
        peer = {"windows": 128, "layers": layers, "mask_rate": 0.25, "dropout": 0.0}
        rate = transformers_rate(options.transformers, data, steps, STRETCH, **peer)
        print(f"transformers: {rate:,.0f} tokens/s")


if __name__ == "__main__":
    main()
