from functools import cache

import public_models
import pytest
from support import read_pairs

import dstrain


@pytest.fixture(scope="session")
def public(text, tmp_path_factory):
    """Gives the folder of a function of `public_models`."""
    sides = [list(lines) for lines in zip(*read_pairs(text / "train"), strict=True)]

    @cache
    def folder_of(family):
        folder = tmp_path_factory.mktemp(family)
        getattr(public_models, family)(folder, sides)
        return folder

    return folder_of


@pytest.fixture(scope="session")
def imported(public, tmp_path_factory):
    @cache
    def folder_of(family):
        tgt = "ja" if family == "tagged_marian" else None
        return dstrain.import_model(public(family), out=tmp_path_factory.mktemp("ours"), tgt=tgt)

    return folder_of
