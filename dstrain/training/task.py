"""A recipe applied to a corpus: the model that fits it, and the shape of its updates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dstrain.base.errors import UserError
from dstrain.base.languages import Direction
from dstrain.config.schema import Recipe
from dstrain.data.packing import RowShape
from dstrain.data.prepared import PreparedCorpus
from dstrain.data.shards import occurring_pieces
from dstrain.data.tokenizer import Tokenizer
from dstrain.model.stored import ModelConfig, StoredModel
from dstrain.objectives import build_objective
from dstrain.objectives.base import Objective
from dstrain.runs.records import Origin
from dstrain.training.sources import Source, choose_splits

# Input up to this long is never split, even if the training sentences were all shorter.
_MIN_SOURCE_LIMIT = 128
# Matrix products are fastest on sizes that are multiples of this.
_OUTPUT_STEP = 64
# Sparing fewer pieces would not repay copying the others' rows.
_MOST_TARGET_SHARE = 0.9


@dataclass(frozen=True)
class Task:
    recipe: Recipe
    # The first corpus: it gives the vocabulary and the dev set.
    corpus: PreparedCorpus
    sources: dict[str, Source]
    dev_splits: list[str]
    model_config: ModelConfig
    vocabularies: dict[str, Tokenizer]

    @staticmethod
    def plan(
        recipe: Recipe,
        corpus: PreparedCorpus,
        *others: PreparedCorpus,
        language_tokens: dict[str, int] | None = None,
        origins: Sequence[Origin] = (),
    ) -> "Task":
        """`language_tokens` and `origins` are those of the run's parents."""
        languages, sources, dev_splits = choose_splits(recipe, corpus, others)
        entries = {language: corpus.manifest.vocabularies[language] for language in languages}
        if (
            not recipe.model.decoder_layers
            and len({entry.fingerprint for entry in entries.values()}) > 1
        ):
            raise UserError(
                f"{corpus.location} has a vocabulary per language, but one language model needs "
                f"one. Pretrain each apart, as with data.languages={languages[0]}, or prepare "
                "without --separate-vocab."
            )
        first = next(iter(sources.values())).entry
        longest = max(source.entry.longest[0] for source in sources.values())
        config = ModelConfig(
            objective=recipe.objective.name,
            search=recipe.objective.resolved().search,
            model=recipe.model,
            languages=languages,
            directions=[Direction(*languages)] if recipe.model.decoder_layers else [],
            language_tokens=language_tokens or {},
            origins=list(origins),
            vocabularies=entries,
            max_source_tokens=min(max(longest, _MIN_SOURCE_LIMIT), recipe.model.max_positions - 2),
            length_ratio=first.tokens[-1] / max(first.tokens[0], 1),
        )
        vocabularies = {language: corpus.vocabulary(language) for language in languages}
        return Task(recipe, corpus, sources, dev_splits, config, vocabularies)

    @property
    def sentences(self) -> int:
        return sum(source.entry.sentences for source in self.sources.values())

    @cached_property
    def parameters(self) -> int:
        with torch.device("meta"):
            return sum(weight.numel() for weight in self.new_objective().parameters())

    def new_objective(self) -> Objective:
        """With a model whose weights are still to be initialised or loaded."""
        return build_objective(self.model_config.build(self.vocabularies), self.recipe.objective)

    def empty_objective(self, device: torch.device) -> Objective:
        """For evaluation, with room for weights that are still to be copied in."""
        with torch.device("meta"):
            objective = self.new_objective()
        return objective.to_empty(device=device).eval()

    def stored(self, objective: Objective) -> StoredModel:
        return StoredModel(self.model_config, objective.model, self.vocabularies)

    def target_pieces(self) -> np.ndarray | None:
        """Ascending ids that cover every label of a translation model, if that spares enough."""
        if not self.recipe.model.decoder_layers:
            return None
        tokenizer = self.vocabularies[Direction(*self.model_config.languages).target]
        size = len(tokenizer)
        occurs = np.any(
            [occurring_pieces(source.entry, -1, size) for source in self.sources.values()], axis=0
        )
        occurs[tokenizer.special.end] = True
        count = occurs.sum() + -occurs.sum() % _OUTPUT_STEP
        if count > _MOST_TARGET_SHARE * size:
            return None
        return np.sort(np.argsort(~occurs, kind="stable")[:count])

    def tokens_per_side(self, objective: Objective) -> list[int]:
        entries = [source.entry for source in self.sources.values()]
        return [
            sum(entry.tokens[side] + added * entry.sentences for entry in entries)
            for side, added in enumerate(objective.added_tokens)
        ]

    def row_shape(self, objective: Objective) -> RowShape:
        longest = np.max([source.entry.longest for source in self.sources.values()], axis=0)
        tokens, totals = self.recipe.train.tokens_per_update, self.tokens_per_side(objective)
        return objective.row_shape(tokens, self.sentences, totals, longest.tolist())

    def describe_data(self) -> dict[str, Any]:
        splits = self.sources | {split: Source(self.corpus, split, 0) for split in self.dev_splits}
        fingerprints = {
            f"data {name}": corpus.manifest.fingerprint(split)
            for name, (corpus, split, _) in splits.items()
        }
        fingerprints |= {
            f"vocabulary {language}": entry.fingerprint
            for language, entry in self.model_config.vocabularies.items()
        }
        return {
            "location": " + ".join(dict.fromkeys(each.corpus.location for each in splits.values())),
            "languages": "-".join(self.model_config.languages),
            "sentences": self.sentences,
            "fingerprints": fingerprints,
        }
