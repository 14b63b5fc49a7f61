"""`dstrain import`: a public pretrained model as one of ours."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from dstrain.base.errors import UserError
from dstrain.base.files import Paths, as_list
from dstrain.base.messages import log
from dstrain.commands.new_folder import new_folder, refuse_used
from dstrain.corpus.lines import read_lines
from dstrain.corpus.normalising import composed
from dstrain.interop.families import describe
from dstrain.interop.hub import Repository
from dstrain.interop.importing import convert
from dstrain.runs.records import Provenance


def import_model(
    model: str | Path,
    *,
    out: str | Path,
    keep_pieces_of: Paths | None = None,
    revision: str | None = None,
    src: str | None = None,
    tgt: str | None = None,
) -> Path:
    """Write `model`, a name on the Hugging Face hub or a folder, to the new folder `out`."""
    out, texts = Path(out), [Path(path) for path in as_list(keep_pieces_of)]
    refuse_used(out)
    for path in texts:
        # Before any download. A pipe could not be read again.
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is not a file. Give --keep-pieces-of text files.")
        if not any(map(str.strip, read_lines(path))):
            raise UserError(f"{path} has no text, so it has no pieces to keep.")
    repository = Repository(model, revision)
    public = describe(repository, src, tgt)
    stored = convert(repository, public, partial(_lines, texts) if texts else None)
    with new_folder(out, "import") as folder:
        stored.save(folder, Provenance())
    log.info(
        "%s: %s weights, %s pieces, %d languages. Licence: %s.",
        repository.name,
        f"{sum(weight.numel() for weight in stored.transformer.parameters()):,}",
        f"{stored.transformer.output_tokens.num_embeddings:,}",
        len(public.languages),
        repository.origin.licence or "not stated",
    )
    return out


def _lines(paths: list[Path]) -> Iterator[str]:
    for path in paths:
        yield from map(composed, read_lines(path))
