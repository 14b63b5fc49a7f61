"""BLEU against latency and throughput: Mask-Predict's iterations beside greedy and beam search.

python -m benchmarks mask_predict_search DATA AUTOREGRESSIVE_RUN MASK_PREDICT_RUN PLOT.svg
"""

import argparse
import time
from itertools import groupby, islice

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

import dstrain
from benchmarks.common import hardware
from dstrain.evaluation.scores import corpus_bleu
from dstrain.runtime.devices import keep_freed_memory

SINGLE_SENTENCES = 40


def measure(translator, sources, references, **search) -> tuple[float, float, float]:
    """BLEU, milliseconds for one sentence, and sentences a second in batches."""
    translator.translate(sources[:8], **search)
    start = time.perf_counter()
    for source in sources[:SINGLE_SENTENCES]:
        translator.translate([source], **search)
    middle = time.perf_counter()
    outputs = translator.translate(sources, **search)
    rate = len(sources) / (time.perf_counter() - middle)
    bleu = corpus_bleu(outputs, references, translator.direction.target)
    return bleu, 1000 * (middle - start) / SINGLE_SENTENCES, rate


def plot(rows, path: str) -> None:
    figure = Figure((8, 3.3), layout="constrained")
    titles = ("Latency of one sentence, ms", "Throughput in batches, sentences/s")
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 2), titles, strict=True), 3):
        for name, group in groupby(rows, key=lambda row: row[0]):
            points = list(group)
            axes.plot([row[column] for row in points], [row[2] for row in points], "o-", label=name)
            for row in points:
                place = {"xytext": (4, -9), "textcoords": "offset points", "fontsize": 8}
                axes.annotate(row[1], (row[column], row[2]), **place)
        axes.set(xlabel=title, ylabel="Test BLEU", xscale="log")
        axes.margins(0.1)
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        axes.set_xticks([x * 10**e for e in range(5) for x in (1, 2, 5) if _shows(axes, x * 10**e)])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def _shows(axes, value: float) -> bool:
    low, high = axes.get_xlim()
    return low <= value <= high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "autoregressive", "parallel", "plot"):
        parser.add_argument(name)
    parser.add_argument("--sentences", type=int)
    options = parser.parse_args()
    keep_freed_memory()
    pairs = list(zip(*islice(dstrain.show(options.data, "test"), options.sentences), strict=True))
    serial, parallel = map(dstrain.Translator.load, (options.autoregressive, options.parallel))
    rows = [("Beam search, by width", n, *measure(serial, *pairs, beam=n)) for n in (1, 5)]
    for lengths in (1, 5):
        name = f"{lengths} length{'s' * (lengths > 1)}, by iterations"
        rows += [
            (name, count, *measure(parallel, *pairs, iterations=count, length_candidates=lengths))
            for count in (1, 2, 4, 10)
        ]
    print(hardware())
    for row in rows:
        print("| {} | {} | {:.1f} | {:.1f} | {:,.0f} |".format(*row))
    plot(rows, options.plot)


if __name__ == "__main__":
    main()
