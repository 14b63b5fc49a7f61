"""Models from outside a study, brought into its folder before any job starts.

That is done where the study is started, since a cluster's nodes may not reach the hub.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dstrain.base.errors import UserError
from dstrain.base.files import checksum, digest
from dstrain.corpus.lines import parsed_json
from dstrain.model.stored import (
    CONFIG_NAME,
    ModelConfig,
    StoredModel,
    find_model_folder,
    read_provenance,
    weights_checksum,
)
from dstrain.runs.records import Provenance
from dstrain.studies.corpus import Corpus
from dstrain.studies.reading import located
from dstrain.studies.schema import Stage
from dstrain.studies.stages import HUB_NAME
from dstrain.training.parents import lineage

_FILES_OF_A_MODEL = {".json", ".safetensors", ".model", ".spm"}


@dataclass
class Import:
    """`base` is the study file's folder. The pieces of `texts` are kept, or else all."""

    stage: Stage
    base: Path
    # Each corpus, and whether its monolingual text is read too.
    texts: Sequence[tuple[Corpus, bool]]

    @cached_property
    def folder(self) -> Path | None:
        """None for a name on the hub."""
        if (folder := Path(located(self.stage.model, self.base))).is_dir():
            return find_model_folder(folder)
        if not HUB_NAME.fullmatch(self.stage.model):
            raise UserError(f"{folder} is no folder. Give a run, a model, or a name on the hub.")
        return None

    @cached_property
    def config(self) -> ModelConfig | None:
        """Known only of a model that is already ours."""
        if not (self.folder and _is_ours(self.folder)):
            return None
        if idle := self.stage.model_fields_set - {"model"}:
            raise UserError(f"{self.folder} is taken as it is. Remove {min(idle)}.")
        return StoredModel.load(self.folder).config

    @property
    def options(self) -> dict[str, Any]:
        return self.stage.model_dump(include={"revision", "src", "tgt"}, exclude_none=True)

    @property
    def identity(self) -> str:
        if self.folder and self.config:
            return digest([weights_checksum(self.folder), checksum(self.folder / CONFIG_NAME)])
        files = self.folder.iterdir() if self.folder else []
        content = {path.name: checksum(path) for path in files if path.suffix in _FILES_OF_A_MODEL}
        texts = sorted({corpus.training_fingerprint(has_mono) for corpus, has_mono in self.texts})
        return digest([content or self.stage.model, self.options, texts])

    def write(self, out: Path) -> None:
        out.parent.mkdir(exist_ok=True)
        if self.folder and self.config:
            # A copy, since its run may train on, or be moved, while the jobs are in the queue.
            provenance = read_provenance(self.folder) or Provenance()
            provenance.usage = lineage(self.folder)
            StoredModel.load(self.folder).save(out, provenance)
            return
        from dstrain.commands.import_model import import_model

        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix=".", dir=out.parent) as text:
            for corpus, has_mono in self.texts:
                text.writelines(f"{line}\n" for line in corpus.training_lines(has_mono))
            text.flush()
            pieces = [text.name] if self.texts else None
            source = str(self.folder or self.stage.model)
            import_model(source, out=out, keep_pieces_of=pieces, **self.options)


def _is_ours(folder: Path) -> bool:
    content = parsed_json((folder / CONFIG_NAME).read_text("utf-8", "replace"))
    return isinstance(content, dict) and "vocabularies" in content
