"""A batch and a model give loss sums and counts. Each objective is one file."""

from dstrain.base.errors import UserError
from dstrain.config.objectives import ObjectiveSettings, OutsideSettings
from dstrain.model.transformer import Transformer
from dstrain.objectives.base import Objective
from dstrain.objectives.clm import CausalLanguageModel
from dstrain.objectives.mask_predict import MaskPredict
from dstrain.objectives.mlm import MaskedLanguageModel
from dstrain.objectives.tlm import TranslationLanguageModel
from dstrain.objectives.translation import Translation

_BUILT_IN: dict[str, type[Objective]] = {
    "translation": Translation,
    "mask-predict": MaskPredict,
    "mlm": MaskedLanguageModel,
    "clm": CausalLanguageModel,
    "tlm": TranslationLanguageModel,
}


def build_objective(model: Transformer, settings: ObjectiveSettings) -> Objective:
    is_outside = isinstance(settings, OutsideSettings)
    kind = settings.objective_class() if is_outside else _BUILT_IN[settings.name]  # type: ignore[attr-defined]
    objective = kind(model, settings.resolved())
    if len(list(objective.parameters())) > len(list(model.parameters())):
        raise UserError(f"{settings.name} has parameters of its own, which would not be trained.")
    return objective
