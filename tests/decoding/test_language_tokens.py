"""Models whose sources and targets begin with a language's token, as M2M-100's do."""

import pytest
import torch
from support import randomised

from dstrain.base.languages import Direction
from dstrain.config.model import ModelSettings
from dstrain.config.objectives import TranslationSettings
from dstrain.data.sentences import Sentences
from dstrain.data.tokenizer import SpecialIds
from dstrain.decoding.beam import beam_search
from dstrain.decoding.forced import forced_log_probabilities
from dstrain.model.transformer import Transformer
from dstrain.objectives.base import Row
from dstrain.objectives.translation import Translation

TOKENS = {"zh": 9, "ja": 10, "en": 11}
SOURCES = Sentences.from_lists([[5, 6, 7], [8], [6, 6, 5, 8, 7]])


def objective_with(special, tokens):
    shape = {"width": 16, "heads": 2, "encoder_layers": 1, "decoder_layers": 2}
    settings = ModelSettings(**shape, feed_forward_width=16, positions="learned", max_positions=9)
    model = Transformer(settings, [12], list(TOKENS), special, tokens)
    return randomised(Translation(model, TranslationSettings(label_smoothing=0))).eval()


def test_each_side_begins_with_its_languages_token_which_is_no_label():
    objective = objective_with(SpecialIds(pad=1, unknown=3, start=0, end=2, mask=4), TOKENS)
    block = objective.frame((Sentences.from_lists([[5, 6]]), Sentences.from_lists([[7]])))
    batch = objective.collate(
        [Row(block, ("zh", "ja"), [0]), Row(block, ("ja", "en"), [0])], [9, 7]
    )
    assert batch.inputs[0].tokens[:8].tolist() == [9, 5, 6, 2, 10, 5, 6, 2]
    assert batch.inputs[1].tokens[:6].tolist() == [0, 10, 7, 0, 11, 7]
    assert batch.label_places[:4].tolist() == [1, 2, 4, 5]
    assert batch.labels[:5].tolist() == [7, 2, 7, 2, -1]


@pytest.mark.parametrize("tokens", [TOKENS, {}])
@pytest.mark.parametrize("start", [0, 1, 2], ids=["own start", "start is pad", "start is end"])
@pytest.mark.parametrize("beam", [1, 3])
def test_search_scoring_and_training_agree(tokens, start, beam):
    special, direction = SpecialIds(1, 3, start, 2, 4), Direction("en", "ja")
    objective = objective_with(special, tokens)
    models = [objective.model]
    found = beam_search(models, SOURCES, [7, 2, 4], beam, 0, direction=direction)
    outputs = {piece for each in found for hypothesis in each for piece in hypothesis.tokens}
    assert outputs and outputs.isdisjoint([*special, *tokens.values()])
    best = Sentences.from_lists([each[0].tokens for each in found])
    scores = [each[0].score for each in found]
    forced = forced_log_probabilities(models, SOURCES, best, None, direction)
    assert forced[:, 0] == pytest.approx(scores, 1e-5)
    with torch.no_grad():
        row = Row(objective.frame((SOURCES, best)), direction, [0])
        assert -objective(objective.collate([row], [32, 32]))["nll"] == pytest.approx(sum(scores))
