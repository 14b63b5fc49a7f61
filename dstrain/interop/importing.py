"""A public model's weights and pieces, as one of our models."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from dstrain.base.errors import UserError
from dstrain.base.messages import log
from dstrain.data.adopting import Adoption, adopt
from dstrain.data.manifest import VocabularyEntry
from dstrain.data.sentencepiece import fingerprint
from dstrain.data.symbols import BACK_TRANSLATION_TAG
from dstrain.data.tokenizer import Tokenizer
from dstrain.interop.foreign_vocabularies import ForeignVocabulary
from dstrain.interop.hub import Repository
from dstrain.interop.public_model import PublicModel
from dstrain.model.initialisation import WithoutInitialising
from dstrain.model.stored import ModelConfig, NormaliserEntry, StoredModel

# Public models learnt from sentences, and say nothing of how long their translations are.
_MAX_SOURCE_TOKENS, _LENGTH_RATIO = 256, 2.0
# An added piece's row is a mean of old rows, so its logit is never the highest until it is trained.
# This share comes from so many random rows, which sets it apart from the pieces that it stands for.
_RANDOM_SHARE, _RANDOM_ROWS = 0.25, 4


def convert(
    repository: Repository, public: PublicModel, kept_text: Callable[[], Iterable[str]] | None
) -> StoredModel:
    """`kept_text` gives the lines that the vocabulary is trimmed to, each time it is called."""
    adoptions = [
        adopt(
            each.table,
            kept_text and kept_text(),
            [BACK_TRANSLATION_TAG],
            last_controls=each.tags,
            trims=bool(kept_text),
        )
        for each in public.vocabularies
    ]
    sides = [_Rows(*pair) for pair in zip(public.vocabularies, adoptions, strict=True)]
    tokenizers = [adoption.tokenizer for adoption in adoptions]
    if len(tokenizers) == 1:
        tokenizers *= len(public.languages)
    vocabularies = dict(zip(public.languages, tokenizers, strict=True))
    theirs = _Weights(repository, public)
    settings, is_translator = public.settings, bool(public.settings.decoder_layers)
    if is_translator and not torch.equal(theirs.table("encoder"), theirs.table("decoder")):
        settings = settings.model_copy(update={"share_embeddings": False})
    normaliser = public.vocabularies[0].table.normaliser
    entry = NormaliserEntry(
        fingerprint=fingerprint(normaliser.rules), drops_extra_spaces=normaliser.drops_extra_spaces
    )
    normalises = is_translator and any(normaliser)
    config = ModelConfig(
        objective="translation" if is_translator else "mlm",
        search="beam" if is_translator else None,
        model=settings,
        languages=public.languages,
        directions=public.directions,
        language_tokens={code: sides[0].ids[tag] for code, tag in public.language_tags.items()},
        origins=[repository.origin],
        normaliser=entry if normalises else None,
        vocabularies=_entries(vocabularies),
        max_source_tokens=min(_MAX_SOURCE_TOKENS, settings.max_positions - 2),
        length_ratio=_LENGTH_RATIO if is_translator else 1.0,
    )
    with WithoutInitialising():
        model = config.build(vocabularies)
    weights = {
        name: theirs.ours(name, like, sides[0], sides[-1])
        for name, like in model.state_dict().items()
    }
    model.load_state_dict(weights, assign=True)
    return StoredModel(config, model.eval(), vocabularies, normaliser if normalises else None)


def _entries(vocabularies: dict[str, Tokenizer]) -> dict[str, VocabularyEntry]:
    is_shared = len({each.fingerprint for each in vocabularies.values()}) == 1
    return {
        language: VocabularyEntry(
            name="vocab.model" if is_shared else f"vocab.{language}.model",
            size=len(vocabulary),
            fingerprint=vocabulary.fingerprint,
            languages=list(vocabularies) if is_shared else [language],
        )
        for language, vocabulary in vocabularies.items()
    }


class _Rows:
    """Makes a table by our pieces out of a table by theirs."""

    def __init__(self, foreign: ForeignVocabulary, adoption: Adoption) -> None:
        rows, tokenizer = foreign.rows, adoption.tokenizer
        pieces = tokenizer.pieces(range(len(tokenizer)))
        self.ids = {piece: index for index, piece in enumerate(pieces)}
        self.needed = max(rows.values()) + 1
        unknown = rows.get(foreign.table.special.unknown, 0)
        self._copied = torch.tensor([rows.get(piece, unknown) for piece in pieces])
        self._added = {
            index: [rows.get(old, unknown) for old in adoption.spellings.get(piece, [])]
            for index, piece in enumerate(pieces)
            if piece not in rows
        }
        old = self._copied[[index for index, piece in enumerate(pieces) if piece in rows]]
        size = len(self._added), _RANDOM_ROWS
        self._random = old[
            torch.randint(len(old), size, generator=torch.Generator().manual_seed(0))
        ]

    def __call__(self, theirs: Tensor) -> Tensor:
        ours = theirs[self._copied].float()
        for (index, spelling), random in zip(self._added.items(), self._random, strict=True):
            meaning = theirs[spelling].float().mean(0) if spelling else ours[index]
            # Bytes and unknown characters all stand for one piece, and must differ more.
            share = _RANDOM_SHARE if spelling else 3 * _RANDOM_SHARE
            ours[index] = meaning.lerp(theirs[random].float().mean(0), share)
        return ours


class _Weights:
    def __init__(self, repository: Repository, public: PublicModel) -> None:
        self._name, self._public, self._layout = repository.name, public, public.layout
        self._tensors = repository.tensors()
        output = self._find(self._layout.name("output_table"))
        last = "decoder" if public.settings.decoder_layers else "encoder"
        if output is not None and not torch.equal(output, self.table(last)):
            raise UserError(
                f"{self._name} has an output table of its own, and dstrain's is the token table."
            )
        for stack in self._layout.prefixes:
            depth = getattr(public.settings, f"{stack}_layers")
            beyond = self._layout.name(f"{stack}.layers.{depth}.feed_forward.input.weight")
            if self._find(beyond) is not None:
                raise UserError(f"{self._name} has more layers than its config.json says.")
        self._lacks_head = (
            public.settings.lm_head
            and self._find(self._layout.name("lm_head.dense.weight")) is None
        )
        if self._lacks_head:
            log.info("%s has no masked-LM head, so it gets an untrained one.", self._name)

    def _find(self, *names: str) -> Tensor | None:
        """A model that was saved without its head lacks the first part of each name."""
        for name in names:
            for key in (name, name.partition(".")[2]):
                if key in self._tensors:
                    return self._tensors[key]
        return None

    def _get(self, *names: str) -> Tensor:
        if (found := self._find(*names)) is None:
            raise UserError(f"{self._name} lacks the weight {names[0]}. Give a whole model.")
        return found

    def table(self, stack: str) -> Tensor:
        """Of tied tables, a file may hold any one."""
        stacks = [f"{each}.tokens.weight" for each in (stack, *self._layout.prefixes)]
        shared = [name for name in ("shared_table", "output_table") if name in self._layout.others]
        return self._get(*map(self._layout.name, [stacks[0], *shared, *stacks]))

    def ours(self, name: str, like: Tensor, source: _Rows, target: _Rows) -> Tensor:
        if name in ("tokens.weight", "decoder_tokens.weight"):
            stack, rows = ("encoder", source) if name == "tokens.weight" else ("decoder", target)
            found = self._by_piece(self.table(stack), rows)
        elif name == "output_bias":
            bias = self._find(self._layout.name(name))
            found = (
                torch.zeros(like.shape) if bias is None else self._by_piece(bias.flatten(), target)
            )
        elif name.startswith("lm_head.") and self._lacks_head:
            start = {"lm_head.dense.weight": torch.eye, "lm_head.norm.weight": torch.ones}
            found = start.get(name, torch.zeros)(len(like))  # type: ignore[operator]
        else:
            parts = [self._get(each) for each in self._layout.names(name)]
            found = torch.cat(parts).float()
        if name == "encoder.positions.weight":
            # Every token is of the first type.
            types = self._get(self._layout.name("encoder.token_types.weight"))
            found = found[self._public.first_position :] + types[0]
        if found.shape != like.shape or not found.isfinite().all():
            raise UserError(
                f"The weights of {self._name} do not fit its config.json, or are not finite: "
                f"see {name}, of shape {list(found.shape)}."
            )
        return found

    def _by_piece(self, theirs: Tensor, rows: _Rows) -> Tensor:
        if len(theirs) < rows.needed:
            raise UserError(
                f"The tokeniser of {self._name} has {rows.needed:,} pieces, but its weights have "
                f"{len(theirs):,}. Give the tokeniser that the model was trained with."
            )
        return rows(theirs)
