"""`prepare` on generated pairs at two sizes, and the loader's rate and padding.

python -m benchmarks data_path WORK [--pairs 3000000] [--loader DATA ...]
"""

import argparse
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.common import DSTRAIN, hardware, watch
from dstrain.config.recipe import load_recipe
from dstrain.data.prepared import PreparedCorpus
from dstrain.training.feed import Feed
from dstrain.training.task import Task

_WORDS = 200_000


def write_aspec_je(folder: Path, pairs: int) -> None:
    """Invented words with Zipf frequencies, about 26 a sentence, in ASPEC-JE's layout."""
    rng = np.random.default_rng(0)

    def lexicon(first_character: int, alphabet: int, lengths: tuple[int, int]) -> np.ndarray:
        letters = first_character + (alphabet * rng.random((_WORDS, lengths[1])) ** 3).astype(int)
        sizes = rng.integers(*lengths, _WORDS, endpoint=True)
        return np.array(
            ["".join(map(chr, row[:size])) for row, size in zip(letters, sizes, strict=True)],
            object,
        )

    japanese, english = lexicon(0x4E00, 3000, (1, 3)), lexicon(ord("a"), 26, (2, 8))
    chances = 1 / np.arange(3, _WORDS + 3) ** 1.1
    files = {f"train/train-{part}.txt": pairs // 3 for part in "123"} | {"dev/dev.txt": 1790}
    for name, count in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        score = "0.5 ||| " if name.startswith("train") else ""
        ends = np.cumsum(rng.lognormal(3.15, 0.45, count).astype(int) + 2).tolist()
        words = rng.choice(_WORDS, ends[-1], p=chances / chances.sum())
        ja, en = japanese[words].tolist(), english[words].tolist()
        with (folder / name).open("w", encoding="utf-8") as stream:
            for start, end in zip([0, *ends], ends, strict=False):
                stream.write(
                    f"{score}D ||| {start} ||| {''.join(ja[start:end])}。 ||| "
                    f"{' '.join(en[start:end])}.\n"
                )


def measure_loader(data: Path, recipe: str, tokens: float = 5e6) -> str:
    """From shards to micro-batch tensors, in the one thread that training uses."""
    task = Task.plan(load_recipe(recipe), PreparedCorpus(data))
    objective = task.new_objective()
    shape = task.row_shape(objective)
    task.corpus.read_block("train", 0)  # Imports webdataset.
    real = padding = 0.0
    start, processor_start = time.perf_counter(), time.process_time()
    with closing(Feed(task, objective, shape, range(shape.rows), shape.rows)) as feed:
        while real < max(tokens, 2000 * task.recipe.train.tokens_per_update):
            (batch,) = next(feed).batches
            batch.as_table()
            real, padding = real + batch.counts.tokens, padding + batch.counts.padding
    seconds = max(time.perf_counter() - start, time.process_time() - processor_start)
    rate, share = real / seconds / 1e6, padding / (real + padding)
    return f"loader, {data}, {recipe}: {rate:.1f}M tokens/s, padding {share:.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--pairs", type=int, default=3_000_000, help="0 measures only the loader")
    parser.add_argument("--loader", type=Path, nargs="*", default=[], help="more prepared corpora")
    options = parser.parse_args()
    print(hardware())
    for pairs in (options.pairs // 10, options.pairs) if options.pairs else ():
        text, data = options.work / f"text-{pairs}", options.work / f"data-{pairs}"
        write_aspec_je(text, pairs)
        seconds, peak = watch(
            [*DSTRAIN, "prepare", "--out", data, "--src", "ja", "--tgt", "en", "--aspec", text]
        )
        size = sum(path.stat().st_size for path in text.glob("*/*")) / 1e6
        print(
            f"prepare, {pairs:,} pairs ({size:.0f} MB): {seconds:.0f} s, {peak:.2f} GB", flush=True
        )
        options.loader.append(data)
    for data in options.loader:
        for recipe in ("translate-tiny", "translate-base"):
            print(measure_loader(data, recipe), flush=True)


if __name__ == "__main__":
    main()
