"""`evaluate --tune`: the length penalty and then the width, by dev BLEU."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from dstrain.base.messages import log
from dstrain.decoding.options import SearchOptions, flag
from dstrain.decoding.translator import Translator
from dstrain.decoding.tuned import write_tuned
from dstrain.evaluation.scores import Scorer
from dstrain.model.stored import weights_checksum

# The usual value comes first, and so wins a tie.
_PENALTIES, _WIDTHS = (1.0, 0.6, 1.4, 1.8), (5, 2, 10)


def tune_search(
    translator: Translator,
    folder: Path,
    scorer: Scorer,
    sides: list[list[str]],
    given: Mapping[str, Any],
) -> SearchOptions:
    """Stores the best options beside the model. An option that is `given` stays as it is."""
    search, weights, (sources, references) = translator.search, weights_checksum(folder), sides
    grids: dict[str, tuple[Any, ...]] = {"length_penalty": _PENALTIES}
    grids |= {} if "mbr" in given else {search.width_option: _WIDTHS}
    best = {name: values[0] for name, values in grids.items() if name not in given}

    @cache
    def bleu(**trial: Any) -> float:
        outputs = translator.translate(sources, **asdict(search.options(**given, **trial)))
        score: float = scorer.score([outputs], references)[0][0]["bleu"]
        words = " ".join(f"{flag(name)} {value}" for name, value in trial.items())
        log.info("%s: dev BLEU %.2f", words, score)
        return score

    for name in list(best):
        best = max((best | {name: value} for value in grids[name]), key=lambda each: bleu(**each))
    options = search.options(**given, **best)
    stored = {name: getattr(options, name) for name in grids}
    write_tuned(folder, weights, str(translator.direction), stored)
    log.info("Stored with the model: %s.", " ".join(f"{flag(x)} {y}" for x, y in stored.items()))
    return options
