"""A prepared corpus, opened for reading."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from dstrain.base.errors import UserError, nearest_name_hint
from dstrain.base.files import parse_versioned
from dstrain.corpus.normalising import match_key
from dstrain.data.manifest import FORMAT, MANIFEST_NAME, Manifest, SplitEntry
from dstrain.data.sentencepiece import load_vocabulary
from dstrain.data.sentences import Block, empty_block, join_blocks
from dstrain.data.shards import parse_block
from dstrain.data.storage import FolderStorage, HttpStorage, is_url
from dstrain.data.tokenizer import Tokenizer

_REMEDY = "Copy it again, or prepare it again with --overwrite."


class PreparedCorpus:
    def __init__(self, location: str | Path) -> None:
        self._storage: FolderStorage | HttpStorage = (
            HttpStorage(str(location)) if is_url(location) else FolderStorage(Path(location))
        )
        self.location = self._storage.location
        name = self._storage.describe(MANIFEST_NAME)
        try:
            content = parse_versioned(self._storage.read(MANIFEST_NAME), name, FORMAT)
            self.manifest = Manifest.model_validate(content)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise UserError(
                f"{self.location} is not a prepared corpus: it has no {MANIFEST_NAME}. "
                "Make one with `dstrain prepare`."
            ) from error
        except ValidationError as error:
            raise UserError(f"{name} is damaged. {_REMEDY}") from error

    def split(self, name: str) -> SplitEntry:
        if name not in self.manifest.splits:
            hint = nearest_name_hint(name, self.manifest.splits)
            raise UserError(f"{self.location} has no split {name!r}. {hint}")
        return self.manifest.splits[name]

    def vocabulary(self, language: str) -> Tokenizer:
        entry = self.manifest.vocabularies[language]
        with self._required(entry.name):
            model = self._storage.read(entry.name)
        return load_vocabulary(model, entry.fingerprint, self._storage.describe(entry.name))

    def check_sizes(self, split: str) -> None:
        """Find a missing or truncated shard now, not hours into training."""
        for shard in self.split(split).shards:
            with self._required(shard.name):
                if self._storage.size(shard.name) not in (None, shard.size):
                    raise self._damaged(shard.name)

    def verify(self) -> None:
        for language in self.manifest.languages:
            self.vocabulary(language)
        for split, entry in self.manifest.splits.items():
            self.check_sizes(split)
            for index in range(len(entry.blocks)):
                self._checked_bytes(split, index)

    def read_block(self, split: str, index: int) -> Block:
        return parse_block(self._checked_bytes(split, index), len(self.split(split).languages))

    def _checked_bytes(self, split: str, index: int) -> bytes:
        entry = self.split(split)
        block = entry.blocks[index]
        name = entry.shards[block.shard].name
        with self._required(name):
            content = self._storage.read(name, block.offset, block.size)
        if zlib.crc32(content) != block.crc32:
            raise self._damaged(name)
        return content

    def blocks(self, split: str) -> Iterator[Block]:
        self.check_sizes(split)
        return (self.read_block(split, index) for index in range(len(self.split(split).blocks)))

    def read_split(self, split: str) -> Block:
        return join_blocks([empty_block(len(self.split(split).languages)), *self.blocks(split)])

    def lines(self, split: str) -> Iterator[tuple[str, ...]]:
        """The split as text: a tuple per pair, or per monolingual sentence."""
        vocabularies = [self.vocabulary(language) for language in self.split(split).languages]
        for block in self.blocks(split):
            sides = zip(vocabularies, block, strict=True)
            texts = [vocabulary.decode(side.to_lists()) for vocabulary, side in sides]
            yield from zip(*texts, strict=True)

    def overlap(self, split: str) -> int:
        """How many pairs of a held-out split share a side with the stored training pairs."""
        counted = self.manifest.counts.get(split, {}).get("also_in_train")
        if counted is not None:
            return counted
        pairs = [set(enumerate(map(match_key, pair))) for pair in self.lines(split)]
        watched = set().union(*pairs) - {(0, ""), (1, "")}
        keys = (key for pair in self.lines("train") for key in enumerate(map(match_key, pair)))
        seen = watched.intersection(keys)
        return sum(not seen.isdisjoint(pair) for pair in pairs)

    def _damaged(self, name: str) -> UserError:
        return UserError(f"{self._storage.describe(name)} is truncated or altered. {_REMEDY}")

    @contextmanager
    def _required(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise UserError(f"{self._storage.describe(name)} is missing. {_REMEDY}") from error
