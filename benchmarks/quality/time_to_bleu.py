"""How soon `translate-tiny` reaches the test BLEU that eole reaches in 2,400 updates.

python -m benchmarks time_to_bleu CORPUS zh ja WORK EOLE_COMMAND [--sooner 8 10] [key=value ...]

For each factor, dstrain's whole command gets that fraction of eole's time. With the same WORK,
eole's runs are not repeated. Of several `--rates`, eole's is the one with the best dev BLEU.
"""

import json
import shutil
import time
from pathlib import Path

import dstrain
from benchmarks.common import corpus_parser, hardware, prepare, train
from benchmarks.peers.eole_runner import Eole
from dstrain.data.prepared import PreparedCorpus
from dstrain.evaluation.scores import corpus_bleu

MODEL = {
    "layers": 3, "hidden_size": 256, "heads": 4, "transformer_ff": 1024,
    "embeddings": {"word_vec_size": 256, "position_encoding_type": "Rotary"},
    "rope_config": {"rotary_theta": 10000},
}  # fmt: skip
UPDATES, SPLITS = 2400, ("dev", "test")


def eole_result(command: str, data: Path, folder: Path, rate: float, batch_size: int) -> dict:
    record, eole, corpus = folder / "result.json", Eole(command, data, folder), PreparedCorpus(data)
    if not record.exists():
        training = {
            "batch_size": batch_size, "learning_rate": rate, "warmup_steps": 200,
            "max_grad_norm": 1, "dropout": [0.0], "train_steps": UPDATES,
            "save_checkpoint_steps": UPDATES,
        }  # fmt: skip
        start = time.perf_counter()
        eole.train(MODEL, training, report_every=200)
        record.write_text(json.dumps({"seconds": time.perf_counter() - start}))
    result, language = json.loads(record.read_text()), corpus.manifest.languages[1]
    for split in (split for split in SPLITS if split not in result):
        sources = corpus.read_split(split)[0].to_lists()
        # About our limit, so that a model that repeats itself is cut off alike.
        outputs, _ = eole.translate(sources, max_length_ratio=1.75)
        references = [target for _, target in corpus.lines(split)]
        texts = corpus.vocabulary(language).decode(outputs)
        result[split] = corpus_bleu(texts, references, language)
    record.write_text(json.dumps(result))
    print(f"eole at rate {rate}:", describe(result), flush=True)
    return result


def describe(result: dict) -> str:
    return "{seconds:.0f} s, dev BLEU {dev:.1f}, test BLEU {test:.1f}".format(**result)


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("eole")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--sooner", type=float, nargs="*", default=[8, 10])
    parser.add_argument("--rates", type=float, nargs="+", default=[0.2])
    parser.add_argument("--batch-size", type=int, default=1400)
    options = parser.parse_intermixed_args()
    work, size, data = options.work, options.batch_size, prepare(options, 8000)
    print(hardware())
    theirs = max(
        (
            eole_result(options.eole, data, work / f"eole-{rate}-{size}", rate, size)
            for rate in options.rates
        ),
        key=lambda result: result["dev"],
    )
    for factor in options.sooner:
        shutil.rmtree(out := work / f"dstrain-{factor}", ignore_errors=True)
        start = time.perf_counter()
        limit = f"train.max_minutes={theirs['seconds'] / factor / 60}"
        steps = train("translate-tiny", data, out, limit, *options.settings)["steps"]
        ours = {"seconds": time.perf_counter() - start}
        scores = dstrain.evaluate(out, data=data)["splits"]
        ours |= {split: scores[split]["bleu"] for split in SPLITS}
        verdict = "reached" if ours["test"] >= theirs["test"] else "not reached"
        sooner = theirs["seconds"] / ours["seconds"]
        print(f"dstrain, {steps} updates: {describe(ours)}; {sooner:.1f} times sooner, {verdict}")


if __name__ == "__main__":
    main()
