"""What the folder of a compared run or model holds."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import digest, refusing_damage
from dstrain.config.recipe import flatten
from dstrain.data.prepared import PreparedCorpus
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import (
    EvaluationRecord,
    Origin,
    Provenance,
    RunRecord,
    Spending,
    Summary,
    UsageRecord,
)

type OpenCorpus = Callable[[str], HeldOut]

_DEV_BLEU_OF = "dev_bleu_"


class HeldOut:
    """What a corpus that is still on this machine tells of its dev and test sets."""

    def __init__(self, location: Path) -> None:
        # The digest of each split's text, by the fingerprint of its pieces; overlap by that digest.
        self.texts: dict[str, str] = {}
        self.overlaps: dict[str, int] = {}
        with suppress(UserError, OSError):
            manifest = (corpus := PreparedCorpus(location)).manifest
            for split in manifest.held_out:
                sides = list(zip(*corpus.lines(split), strict=True))
                self.texts[manifest.fingerprint(split)] = digest(sides)
                count = manifest.counts.get(split, {}).get("also_in_train", 0)
                self.overlaps |= dict.fromkeys([digest(sides), digest(sides[::-1])], count)


class Score:
    """One split of one evaluation."""

    def __init__(
        self, run: "Result", folder: Path, evaluation: EvaluationRecord, split: str
    ) -> None:
        self._run, self._folder, self.evaluation, self.split = run, folder, evaluation, split
        self.figures, self.text = evaluation.splits[split], evaluation.test_sets[split]
        self.direction: str = getattr(self.figures, "direction", None) or run.direction
        # A record that does not say is of whole lines.
        options = {"whole_lines": True} | evaluation.search
        self.search_kind = "iterative" if "iterations" in options else "left to right"
        self.search = " ".join(f"{key}={options[key]}" for key in sorted(options))
        # What a study calls the corpus.
        self.corpus = ""
        # The search that this one stands for in a comparison.
        self.asked = self.search

    def file(self, kind: str) -> Path:
        return self._folder / f"{self.split}.{kind}"

    @property
    def also_in_train(self) -> int:
        corpora = [*self._run.corpora, self._run.open_corpus(self.evaluation.data)]
        return max(self.figures.also_in_train, *(x.overlaps.get(self.text, 0) for x in corpora))


class Result:
    """A model's scores, and what it cost. Without its run, that is all that is known."""

    direction = ""
    hardware: str | None = None
    dev_bleu: float | None = None
    validations: Sequence[dict[str, Any]] = ()

    def __init__(
        self,
        open_corpus: OpenCorpus,
        usage: Spending | None,
        ancestors: dict[str, Spending],
        origins: Sequence[Origin],
    ) -> None:
        """`ancestors` has the usage of each run that this one owes something to, by its id."""
        self.open_corpus, self.usage, self.ancestors = open_corpus, usage, ancestors
        self.origins, self.scores = list(origins), list[Score]()
        self.dev_bleus: dict[str, float] = {}

    @staticmethod
    def of_model(folder: RunFolder, open_corpus: OpenCorpus, names: Container[str]) -> "Result":
        run, usage, origins = stored_model(folder.path)
        result = Result(open_corpus, usage.pop(run or "", None), usage, origins)
        for path, found in folder.read_evaluations():
            if path.name in names:
                result.add_scores(path, found)
        return result

    def add_scores(self, path: Path, evaluation: EvaluationRecord) -> None:
        self.scores += [Score(self, path, evaluation, split) for split in evaluation.splits]

    @property
    def inherited(self) -> Spending:
        return Spending.total(*self.ancestors.values())

    @property
    def total(self) -> Spending:
        return Spending.total(self.inherited, self.usage or Spending.total())

    @property
    def corpora(self) -> list[HeldOut]:
        return []

    @property
    def dev_set_names(self) -> set[str]:
        return set()

    @cached_property
    def rates(self) -> dict[str, Any]:
        return {}

    def settings(self) -> dict[str, Any]:
        return {}


class Run(Result):
    """`evaluations` names those to report; by default, all of the present model are."""

    def __init__(
        self,
        folder: RunFolder,
        record: RunRecord,
        open_corpus: OpenCorpus,
        evaluations: Sequence[str] = (),
        dev_name: str | None = None,
    ) -> None:
        self._folder, self.record, self._dev_name = folder, record, dev_name
        self._summary = summary = Summary.read(folder.path)
        usage = summary or UsageRecord.read(folder.path)
        super().__init__(open_corpus, usage, record.parents.usage, record.parents.origins)
        self.direction, found = record.data.languages, record.hardware
        self.hardware = (
            f"{found.world_size} x {found.device}, {found.threads_per_rank} threads each"
        )
        self.validations = folder.read_metrics(key="dev_bleu")[0]
        best = max(self.validations, key=lambda line: line["dev_bleu"], default={})
        best = summary.as_dict() if summary and summary.dev_bleu is not None else best
        self.dev_bleu = best.get("dev_bleu")
        self.dev_bleus = {key: best[key] for key in best if key.startswith(_DEV_BLEU_OF)}
        for path, each in folder.read_evaluations():
            is_current = each.model.is_single and (
                not summary or each.model.step == summary.best_step
            )
            if path.name in evaluations or (not evaluations and is_current):
                self.add_scores(path, each)

    @property
    def corpora(self) -> list[HeldOut]:
        return list(map(self.open_corpus, self.record.data.location.split(" + ")))

    @property
    def dev_set_names(self) -> set[str]:
        """Runs that share any have one dev set, though their vocabularies cut it differently."""
        fingerprints = self.record.data.fingerprints
        pieces = [fingerprints[name] for name in fingerprints if name.startswith("data dev")]
        texts = {key: text for corpus in self.corpora for key, text in corpus.texts.items()}
        names: list[Sequence[str | None]] = [
            pieces,
            [texts.get(each) for each in pieces],
            [self._dev_name],
        ]
        # A mean over several directions compares only with a mean over the same.
        return {digest([each, sorted(self.dev_bleus)]) for each in names if each and all(each)}

    @cached_property
    def rates(self) -> dict[str, Any]:
        if self._summary:
            return self._summary.as_dict()
        return next(reversed(self._folder.read_metrics(key="loss")[0]), {})

    def settings(self) -> dict[str, Any]:
        record = self.record
        described = record.settings.model_dump(mode="json", exclude={"log"})
        described |= {"recipe": record.recipe_name, "engine": record.engine.as_dict()}
        described["init"] = {key: Path(path).name for key, path in record.parents.paths.items()}
        corpora = (Path(location).name for location in record.data.location.split(" + "))
        return flatten(described | {"corpus": " + ".join(corpora)})


def stored_model(path: Path) -> tuple[str | None, dict[str, Spending], list[Origin]]:
    """The id of its run, the usage of that and of each ancestor, and its public origins."""
    # These import torch, which a report of plain runs does without.
    from dstrain.model.stored import CONFIG_NAME, ModelConfig, find_model_folder, read_provenance
    from dstrain.training.parents import lineage

    folder = find_model_folder(path)
    with refusing_damage(folder / CONFIG_NAME):
        config = ModelConfig.model_validate_json((folder / CONFIG_NAME).read_bytes())
    return (read_provenance(folder) or Provenance()).run, lineage(folder), config.origins
