"""What `prepare` prints at the end."""

from dstrain.base.messages import printable
from dstrain.corpus.mono.batches import counted
from dstrain.data.manifest import MANIFEST_NAME, Manifest

_SHOWN_SAMPLES = 10
_DROPPED = {
    "empty": "empty",
    "repeated": "repeated",
    "copied": "untranslated",
    "wrong_script": "in the wrong script",
    "too_long": "too long",
    "bad_ratio": "badly proportioned",
    "in_dev_or_test": "also in dev or test",
    "misaligned": "misaligned",
    "source_cut": "with too little source",
    "target_cut": "with too little target",
}


def summarise(manifest: Manifest) -> str:
    lines = []
    for split, entry in manifest.splits.items():
        counts = dict(manifest.counts.get(split, {}))
        unit = "pairs" if len(entry.languages) == 2 else "sentences"
        pieces = ", ".join(
            f"{count:,} {language}"
            for count, language in zip(entry.tokens, entry.languages, strict=True)
        )
        lines.append(f"{split}: {entry.sentences:,} {unit}; pieces: {pieces}")
        if "read" in counts:
            added = counts.pop("from_train", 0)
            more = f" and {added:,} from the parallel training text" * bool(added)
            dropped = {name: counts.pop(key) for key, name in _DROPPED.items() if key in counts}
            lines.append(f"  read {counts.pop('read'):,}{more}; dropped {counted(dropped)}")
            if dropped.get(_DROPPED["bad_ratio"], 0) > 0.1 * entry.sentences:
                lines.append("  one side may just be split finer: --max-ratio 0 keeps such pairs")
        if overlap := counts.pop("also_in_train", 0):
            lines.append(f"  {overlap:,} with a side that is also in train")
        if rest := {name: count for name, count in counts.items() if count}:
            lines.append(f"  extraction: {counted(rest)}")
        if changes := manifest.conventions.get(split):
            lines.append(f"  converted to the parallel corpus's convention: {'; '.join(changes)}")
    for vocabulary in {entry.name: entry for entry in manifest.vocabularies.values()}.values():
        languages = " and ".join(vocabulary.languages)
        lines.append(f"{vocabulary.name}: {vocabulary.size:,} pieces for {languages}")
    if samples := manifest.settings.get("dropped_samples"):
        lines.append(f"Some dropped pairs; {MANIFEST_NAME} has {len(samples)}:")
        lines += [f"  {printable(' | '.join(sample))}" for sample in samples[:_SHOWN_SAMPLES]]
    return "\n".join(lines)
