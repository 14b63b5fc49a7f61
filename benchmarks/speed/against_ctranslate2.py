"""`translate-base` against a 6+6 Transformer-base, both in CTranslate2's int8, in sentences/s.

python -m benchmarks against_ctranslate2 CORPUS zh ja WORK [--run RUN] [key=value ...]

The weights are untrained and the output length is fixed. With `--run`, a model trained on this
corpus, it also compares the exported model's test translations with ours.
"""

import time
from pathlib import Path

import ctranslate2
import sentencepiece
import torch

import dstrain
from benchmarks.common import corpus_parser, hardware, prepare_for_speed, untrained_model
from dstrain.config.recipe import parse_overrides
from dstrain.evaluation.scores import corpus_bleu
from dstrain.runs.records import Provenance

PIECES, BEAM, BATCH, LENGTH, SENTENCES = 16000, 5, 32, 25, 192


def translate(folder: Path, sentences: list[str], **search: object) -> tuple[list[str], float]:
    """The translations, and how many a second."""
    translator = ctranslate2.Translator(str(folder), intra_threads=torch.get_num_threads())
    source, target = (
        sentencepiece.SentencePieceProcessor(str(folder / f"{side}.spm"))
        for side in ("source", "target")
    )
    pieces, start = source.encode(sentences, out_type=str), time.perf_counter()
    results = translator.translate_batch(pieces, max_batch_size=BATCH, **search)
    rate = len(sentences) / (time.perf_counter() - start)
    return [target.decode(result.hypotheses[0]) for result in results], rate


def compare_outputs(run: Path, work: Path, sources: list[str], references: list[str]) -> None:
    ours = dstrain.Translator.load(run, "cpu")
    for precision in ("fp32", "int8"):
        dstrain.export(run, out=work / precision, precision=precision)
    greedy = translate(work / "fp32", sources, beam_size=1)[0]
    pairs = list(zip(ours.translate(sources, beam=1), greedy, strict=True))
    # Our limit on length is a sentence's own, and CTranslate2's is one for all.
    cut = sum(mine != theirs and theirs.startswith(mine.rstrip("\ufffd")) for mine, theirs in pairs)
    same = sum(mine == theirs for mine, theirs in pairs)
    print(f"Greedy in fp32: {same} of {len(pairs)} equal, and {cut} more up to our length limit")
    for precision in ("fp32", "int8"):
        outputs, rate = translate(work / precision, sources, beam_size=BEAM)
        bleu = corpus_bleu(outputs, references, ours.direction.target)
        print(f"{precision}: test BLEU {bleu:.2f}, {rate:.0f} sentences/s")


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--run", type=Path)
    options = parser.parse_intermixed_args()
    data, work = prepare_for_speed(options, PIECES), options.work
    sources, references = map(list, zip(*dstrain.show(data, "test"), strict=True))
    search = {"beam_size": BEAM, "min_decoding_length": LENGTH, "max_decoding_length": LENGTH}
    rates = []
    for recipe, words in (("imamura-transformer", []), ("translate-base", options.settings)):
        # CTranslate2 would store equal matrices, such as zeros, only once.
        untrained_model(recipe, data, parse_overrides([*words, "model.init=xavier"])).save(
            work / recipe, Provenance()
        )
        exported = dstrain.export(work / recipe, out=work / f"{recipe}-int8", precision="int8")
        rates.append(max(translate(exported, sources[:SENTENCES], **search)[1] for _ in range(2)))
    print(hardware())
    print(f"Ours {rates[1]:.1f} sentences/s, 6+6 {rates[0]:.1f}: {rates[1] / rates[0]:.2f} times")
    if options.run:
        compare_outputs(options.run, work, sources, references)


if __name__ == "__main__":
    main()
