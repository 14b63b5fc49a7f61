"""An objective as a user would write it, outside the package."""

import torch

from dstrain.config.objectives import TranslationSettings
from dstrain.objectives.translation import Translation


class SmallStates(Translation):
    """Translation, with a penalty on the size of the decoder's states."""

    class Settings(TranslationSettings):
        penalty: float = 0.01

    def forward(self, batch):
        hidden = self.hidden_states(batch)
        sums = self.token_losses(batch, hidden, batch.labels)
        size = (hidden.square().mean(-1) * (batch.labels >= 0)).sum()
        return sums | {"loss": sums["loss"] + self.settings.penalty * size, "size": size}

    def metrics(self, sums):
        return super().metrics(sums) | {"state_size": sums["size"] / sums["labels"]}


class WithHead(Translation):
    def __init__(self, model, settings):
        super().__init__(model, settings)
        self.head = torch.nn.Linear(model.settings.width, 1)
