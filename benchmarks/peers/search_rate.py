"""One side of a comparison of default searches, with whichever dstrain is first on PYTHONPATH.

python search_rate.py RUN SOURCES SINGLES

It prints JSON. Each way is timed twice: the first time includes any capturing.
"""

import json
import sys
import time
from pathlib import Path

import dstrain


def main(run: str, sources: str, singles: str) -> None:
    translator = dstrain.Translator.load(run)
    lines = Path(sources).read_text("utf-8").split("\n")[:-1]
    ways = {"in batches": [lines], "one at a time": [[line] for line in lines[: int(singles)]]}
    results = {}
    for way, calls in ways.items():
        rates = []
        for _ in range(2):
            start = time.perf_counter()
            texts = [text for call in calls for text in translator.translate(call)]
            rates.append(len(texts) / (time.perf_counter() - start))
        results[way] = {"rates": rates, "texts": texts}
    print(json.dumps({"package": dstrain.__file__, "ways": results}))


if __name__ == "__main__":
    main(*sys.argv[1:])
