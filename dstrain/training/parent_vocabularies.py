"""Whether corpora must be in their parents' vocabularies."""

from collections import defaultdict
from collections.abc import Sequence

from dstrain.base.errors import UserError
from dstrain.config.schema import Recipe
from dstrain.data.prepared import PreparedCorpus
from dstrain.training.parents import Parents


def check_vocabularies(parents: Parents, recipe: Recipe, corpora: Sequence[PreparedCorpus]) -> None:
    """Only where `prepare --vocab` would give a match. Elsewhere, spelling matches the pieces."""
    orders = {tuple(each.manifest.languages) for each in corpora if each.manifest.languages}
    has_one_table = len(orders) > 1 or recipe.data.both_directions
    is_bilingual = recipe.model.decoder_layers and not has_one_table
    # By parent: the languages that its stacks will read, and its vocabularies by language.
    needed: dict[str, set[str]] = defaultdict(set)
    offered: dict[str, dict[str, str]] = {}
    for stack, parent in parents.models.items():
        path, side = parents.record.paths[stack], -1 if stack == "decoder" else 0
        entries = parent.config.vocabularies.values()
        offered[path] = {code: each.fingerprint for each in entries for code in each.languages}
        read = {code for order in orders for code in ([order[side]] if is_bilingual else order)}
        needed[path] |= read.intersection(recipe.data.languages or read)
    for path, languages in needed.items():
        wanted = {code: offered[path].get(code) for code in languages}
        has_rival = any(
            each.get(code, wanted[code]) != wanted[code]
            for each in offered.values()
            for code in languages
        )
        is_split = has_one_table and len(set(wanted.values())) > 1
        if None in wanted.values() or has_rival or is_split:
            continue
        for corpus in corpora:
            for code, entry in corpus.manifest.vocabularies.items():
                if wanted.get(code, entry.fingerprint) != entry.fingerprint:
                    flags = " ".join(f"--vocab {each}" for each in needed)
                    raise UserError(
                        f"{path} has another vocabulary than {corpus.location} has for {code}. "
                        f"Prepare that corpus in a new folder with {flags}."
                    )
