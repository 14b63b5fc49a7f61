"""A recipe applied to a corpus: the model that fits it, and the shape of its updates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dstrain.base.directions import match_language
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
    # The first corpus: it gives the vocabulary.
    corpus: PreparedCorpus
    sources: dict[str, Source]
    dev_sets: dict[str, Source]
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
        sources, dev_sets = choose_splits(recipe, [corpus, *others])
        entries = [source.entry for source in sources.values()]
        languages = list(dict.fromkeys(each for entry in entries for each in entry.languages))
        search, directions = recipe.objective.resolved().search, _directions(sources)
        # Only a search from left to right can force a first token.
        tokens = _with_languages(language_tokens or {}, languages) if search == "beam" else {}
        if len(directions) > 1 and not tokens:
            model = recipe.model.model_copy(update={"language_embeddings": True})
            recipe = recipe.model_copy(update={"model": model})
        # Several directions have one vocabulary, also for languages that the first corpus lacks.
        owners = {each: languages[0] if len(directions) > 1 else each for each in languages}
        vocabularies = {each: corpus.manifest.vocabularies[owners[each]] for each in languages}
        if not search and len({entry.fingerprint for entry in vocabularies.values()}) > 1:
            raise UserError(
                f"{corpus.location} has a vocabulary per language, but one language model needs "
                f"one. Pretrain each apart, as with data.languages={languages[0]}, or prepare "
                "without --separate-vocab."
            )
        longest = max(entry.longest[0] for entry in entries)
        ratios = [entry.tokens[-1] / max(entry.tokens[0], 1) for entry in entries]
        config = ModelConfig(
            objective=recipe.objective.name,
            search=search,
            model=recipe.model,
            languages=languages,
            directions=directions if search else [],
            language_tokens=tokens,
            origins=list(origins),
            vocabularies=vocabularies,
            max_source_tokens=min(max(longest, _MIN_SOURCE_LIMIT), recipe.model.max_positions - 2),
            length_ratio=max(ratios) if len(directions) > 1 else ratios[0],
        )
        loaded = {owner: corpus.vocabulary(owner) for owner in set(owners.values())}
        tokenizers = {language: loaded[owner] for language, owner in owners.items()}
        return Task(recipe, corpus, sources, dev_sets, config, tokenizers)

    @property
    def mixes_directions(self) -> bool:
        return len(_directions(self.sources)) > 1

    def repeats(self) -> dict[str, float]:
        """How many times each source is read in an epoch, which has the tokens of all."""
        sources = self.sources.values()
        tokens_per_weight = sum(each.size for each in sources) / sum(
            each.weight for each in sources
        )
        return {
            name: each.weight * tokens_per_weight / each.size for name, each in self.sources.items()
        }

    @property
    def sentences(self) -> int:
        return sum(source.entry.sentences for source in self.sources.values())

    @cached_property
    def parameters(self) -> int:
        with torch.device("meta"):
            return sum(weight.numel() for weight in self.new_objective().parameters())

    @cached_property
    def epoch_tokens(self) -> int:
        return sum(self.tokens_per_side(self.empty_objective(torch.device("meta"))))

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
        tokenizer = self.vocabularies[self.model_config.languages[-1]]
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
        sentences = self.sentences
        if self.mixes_directions:
            # Sampling changes the ratio of the sides.
            entries = (source.entry for source in self.sources.values())
            counts = np.array([[entry.sentences, *entry.tokens] for entry in entries])
            sentences, *stored = (
                np.dot([*self.repeats().values()], counts).round().astype(int).tolist()
            )
            totals = np.add(stored, np.multiply(sentences, objective.added_tokens)).tolist()
        return objective.row_shape(tokens, sentences, totals, longest.tolist())

    def describe_data(self) -> dict[str, Any]:
        splits = self.sources | self.dev_sets
        fingerprints = {
            f"data {name}": each.corpus.manifest.fingerprint(each.split)
            for name, each in splits.items()
        }
        fingerprints |= {
            f"vocabulary {language}": entry.fingerprint
            for language, entry in self.model_config.vocabularies.items()
        }
        return {
            "location": " + ".join(dict.fromkeys(each.corpus.location for each in splits.values())),
            "languages": " + ".join(map(str, _directions(self.sources)))
            or "-".join(self.model_config.languages),
            "sentences": self.sentences,
            "fingerprints": fingerprints,
        }


def _directions(sources: dict[str, Source]) -> list[Direction]:
    parallel = (source for source in sources.values() if len(source.entry.languages) == 2)
    return list(dict.fromkeys(source.direction for source in parallel))


def _with_languages(tokens: dict[str, int], languages: list[str]) -> dict[str, int]:
    """A parent's language tokens, also under the corpora's spellings of their languages."""
    spelt = dict(tokens)
    for language in languages if tokens else []:
        if not (match := match_language(language, tokens)):
            raise UserError(
                f"The parent model does not know the language {language!r}. Prepare the corpus "
                f"with codes from {', '.join(tokens)}."
            )
        spelt[language] = tokens[match]
    return spelt
