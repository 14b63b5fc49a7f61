"""Fine-tuning an imported encoder in tokens/s: dstrain and transformers' Seq2SeqTrainer.

python -m benchmarks against_trainer CORPUS zh ja WORK MODEL PYTHON [--steps 50] [key=value ...]

The peer trains the export of dstrain's model, with as many tokens in its mean batch. It sorts 50
batches at a time by length, so fewer steps would show it only the longest.
The peer needs: pip install torch transformers accelerate
"""

import json

import dstrain
from benchmarks.common import PEER_ENVIRONMENT, PEERS, corpus_parser, hardware, metrics, run, train
from benchmarks.small_corpus import sampled
from dstrain.config.recipe import load_recipe, parse_overrides
from dstrain.runtime.devices import choose_device, has_native_bf16

PAIRS, WARM_STEPS = 5000, 2


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("model")
    parser.add_argument("python")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_intermixed_args()
    work, steps = options.work, options.steps
    text = sampled(options.corpus, [options.src, options.tgt], PAIRS, work / "text")
    parent, data, out, exported = (work / name for name in ("parent", "data", "run", "exported"))
    dstrain.import_model(options.model, out=parent, keep_pieces_of=list((work / "text").iterdir()))
    (work / "dev.tsv").write_text("1 2 3 4 5 6 7 8 9\t1 2 3 4 5 6 7 8 9\n")
    manifest = dstrain.prepare(out=data, vocab=parent, **text | {"dev": work / "dev.tsv"})
    limits = f"train.max_steps={steps}", f"log.every_steps={WARM_STEPS}", "train.freeze_steps=0"
    train("finetune", data, out, "--init", parent, *limits, *options.settings)
    lines = metrics(out)[1:]
    ours = len(lines) / sum(1 / line["tokens_per_second"] for line in lines)

    dstrain.export(out, to="transformers", out=exported)
    (work / "pairs.json").write_text(json.dumps(list(dstrain.show(data))))
    entry = manifest.splits["train"]
    wanted = load_recipe("finetune", parse_overrides(options.settings)).train.tokens_per_update
    arguments = {"folder": str(exported), "pairs": str(work / "pairs.json"), "steps": steps}
    arguments["batch_size"] = round(wanted / (sum(entry.tokens) / entry.sentences + 3))
    arguments["uses_bf16"] = has_native_bf16(choose_device())
    words = options.python, PEERS / "seq2seq_trainer.py", json.dumps(arguments)
    tokens, times = json.loads(run(*words, env=PEER_ENVIRONMENT).splitlines()[-1])
    theirs = sum(tokens[WARM_STEPS:]) / (times[-1] - times[WARM_STEPS])
    print(
        f"{hardware()}\ndstrain {ours:.0f} tokens/s, Seq2SeqTrainer {theirs:.0f} tokens/s: "
        f"{ours / theirs:.2f} times"
    )


if __name__ == "__main__":
    main()
