"""A batch and a model give loss sums and counts. Each objective is one file."""

from dstrain.objectives.base import Objective
from dstrain.objectives.clm import CausalLanguageModel
from dstrain.objectives.mask_predict import MaskPredict
from dstrain.objectives.mlm import MaskedLanguageModel
from dstrain.objectives.tlm import TranslationLanguageModel
from dstrain.objectives.translation import Translation

OBJECTIVES: dict[str, type[Objective]] = {
    "translation": Translation,
    "mask-predict": MaskPredict,
    "mlm": MaskedLanguageModel,
    "clm": CausalLanguageModel,
    "tlm": TranslationLanguageModel,
}
