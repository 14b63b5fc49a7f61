"""The DeepSpeed engine, behind the few things that the loop asks of it."""

import copy
import io
import math
from collections.abc import Sequence
from contextlib import redirect_stdout

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from pydantic import ValidationError
from torch import Tensor

from dstrain.base.errors import UserError
from dstrain.base.messages import log
from dstrain.config.schema import OptimizerSettings
from dstrain.model.transformer import Transformer
from dstrain.objectives.base import Objective
from dstrain.objectives.batch import Batch
from dstrain.runtime.devices import default_generator, has_native_bf16
from dstrain.runtime.ranks import Ranks
from dstrain.runtime.replay import can_record
from dstrain.tracking.stopwatch import Stopwatch
from dstrain.training.engine.deepspeed_private import (
    LOSS_SCALER_STATE,
    dynamic_loss_scaler,
    import_deepspeed,
    locate_partitions,
    skip_reduction,
    with_linear,
)
from dstrain.training.engine.ds_config import EngineSettings
from dstrain.training.engine.fast_path import Sample, StepPath, speed_up
from dstrain.training.engine.flat import FlatModel
from dstrain.training.engine.optimizer import Inheritance, Optimizer, group_weights
from dstrain.training.engine.partitions import Partition
from dstrain.training.engine.step import Step

# DeepSpeed measures the gradient norm only when it clips, so "no clipping" is a huge limit.
_NO_CLIPPING = 1e30


class Engine:
    def __init__(
        self,
        objective: Objective,
        optimizer: OptimizerSettings,
        settings: EngineSettings,
        ranks: Ranks,
        inheritance: Inheritance | None = None,
    ) -> None:
        self.settings, self._ranks = settings, ranks
        self.stopwatch, self.path = Stopwatch(ranks.device), StepPath("grouped")
        # `torch.manual_seed` visits every kind of device, which is slow.
        self._generator = default_generator(ranks.device)
        groups = group_weights(objective.model, optimizer, inheritance)
        # DeepSpeed keeps no fp32 master of a frozen weight, so each rank's host keeps it whole.
        self._frozen = [
            Partition(name, tuple(weight.shape), 0, weight.numel(), weight.detach().clone(), 0)
            for name, weight in objective.model.named_parameters()
            if not weight.requires_grad
        ]
        weights = [list(group.weights.values()) for group in groups]
        self._step = Step(objective, weights, ranks.device, "torch_autocast" in settings.config)
        # Stages 2 and 3 need each weight's hooks.
        flat = FlatModel(self._step) if settings.stage <= 1 else None
        flats = list(flat.flats) if flat else []
        self.optimizer = Optimizer(groups, [[each] for each in flats] or weights, optimizer)
        config = copy.deepcopy(settings.config) | {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1,
            "managed_gradient_accumulation": False,
            "gradient_clipping": optimizer.clip_norm or _NO_CLIPPING,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
            "steps_per_print": None,
            # The timer would synchronise the device at every step.
            "timers": {"throughput": {"enabled": False}},
        }
        # In half precision, DeepSpeed makes its fp32 master weights from rounded ones.
        exact = objective.model.state_dict() if settings.precision != "fp32" else {}
        deepspeed = import_deepspeed()
        try:
            # Its bf16 optimiser prints memory reports, whatever the logging level.
            with redirect_stdout(io.StringIO()), with_linear(F.linear):
                self._engine = deepspeed.initialize(
                    model=flat or objective, optimizer=self.optimizer, config=config
                )[0]
                self._linear = F.linear
        except (
            ValidationError,
            AssertionError,
            ValueError,
            deepspeed.runtime.config.DeepSpeedConfigError,
        ) as error:
            reason = " ".join(str(error).split()).partition(" [type=")[0]
            raise UserError(f"DeepSpeed refuses the config {settings.name}: {reason}") from error
        self._engine.train()
        if flat:
            flat.bind()
        self._loss_scaler = dynamic_loss_scaler(self._engine)
        self._is_replicated = settings.stage == 0
        named = [group.weights for group in groups]
        self.partitions = locate_partitions(self._engine, named, flats, ranks.rank)
        for partition in self.partitions if exact else []:
            partition.within(partition.master).copy_(partition.of_whole(exact[partition.name]))
        halves = settings.precision != "fp32" and has_native_bf16(ranks.device)
        self.optimizer.attach(
            self.partitions, ranks, self._is_replicated, torch.bfloat16 if halves else torch.float32
        )
        if self._is_replicated:
            self.optimizer.has_finite_gradients = lambda: math.isfinite(self.gradient_norm)
        if ranks.size == 1:
            skip_reduction(self._engine)

    def speed_up(self, samples: Sequence[Sample], compiles: bool, replays: bool) -> StepPath:
        """As far as the stage allows. Call it on all ranks, before any state is loaded."""
        settings, ranks = self.settings, self._ranks
        if compiles and settings.stage == 3:
            log.info("The layers are not compiled, as ZeRO-3 gathers weights inside each.")
            compiles = False
        # Weights lie end to end, and compiled kernels assume that every layer's are aligned alike.
        if compiles and any(
            each.whole_size % 8 for each in self.partitions if "layers" in each.name
        ):
            log.info("The layers are not compiled, as a width is no multiple of 8.")
            compiles = False
        replays = replays and settings.stage <= 1 and can_record(ranks.device)
        self.path = speed_up(
            self._step, samples, ranks, settings.dtype, compiles=compiles, replays=replays
        )
        if self.path.replayed and not settings.offload:
            self.optimizer.record()
        return self.path

    def update(
        self, batches: Sequence[Batch], divisor: float, rate: float, seed: Sequence[int]
    ) -> dict[str, Tensor] | None:
        """Take one step. Returns this rank's sums, or None if the gradient was not finite."""
        # DeepSpeed averages over ranks; `divisor` is the whole update's count.
        weight = self._ranks.size / max(divisor, 1)
        sums: dict[str, Tensor] = {}
        is_flat = self.settings.stage <= 1
        is_compiled = all(map(self._step.is_compiled_for, batches))
        if self.settings.stage == 2 and self.path.compiled:
            # Ranks must agree, or their gradients would be ready, and reduced, in different orders.
            is_compiled = self._ranks.sum([not is_compiled]) == [0]
        self.stopwatch.start()
        for number, batch in enumerate(batches):
            self._ranks.progress.note()
            entropy = np.random.SeedSequence([*seed, self._ranks.rank, number])
            self._generator.manual_seed(int(entropy.generate_state(1)[0]))
            with with_linear(self._linear), self._step.stance(is_compiled):
                with self._step.casting():
                    outputs = self._engine(batch if is_flat else batch.to(self._ranks.device))
                self.stopwatch.lap("forward")
                self._engine.backward(outputs["loss"] * weight, scale_wrt_gas=False)
            self.stopwatch.lap("backward")
            sums = {name: sums.get(name, 0) + value.detach() for name, value in outputs.items()}
        self.optimizer.rate = rate
        self._engine.step()
        self.stopwatch.lap("update")
        if not self._engine.was_step_applied():
            return None
        self.optimizer.applied_steps += 1
        return sums

    @property
    def gradient_norm(self) -> float:
        return float(self._engine.get_global_grad_norm())

    @property
    def loss_scaler_state(self) -> dict[str, float]:
        scaler = self._loss_scaler
        return {name: getattr(scaler, name) for name in LOSS_SCALER_STATE} if scaler else {}

    @loss_scaler_state.setter
    def loss_scaler_state(self, state: dict[str, float]) -> None:
        if scaler := self._loss_scaler:
            vars(scaler).update(state)

    def state_of(self, partition: Partition) -> dict[str, Tensor]:
        """Views of a partition's weights and of each kind of its optimiser state."""
        tensors = {"weight": partition.master, **self.optimizer.state.get(partition.master, {})}
        return {kind: partition.within(tensor) for kind, tensor in tensors.items()}

    def distinct_partitions(self) -> Sequence[Partition]:
        """This rank's share of partitions which, over all ranks, cover each weight once."""
        partitions = self._ranks.share(self.partitions) if self._is_replicated else self.partitions
        return [partition for partition in partitions if partition.size] + list(
            self._ranks.share(self._frozen)
        )

    @torch.no_grad()
    def copy_weights_to(self, model: Transformer) -> None:
        """Fill a plain model on every rank. Decoding with a ZeRO-3 module itself would hang."""
        weights = dict(model.named_parameters())
        for frozen in self._frozen:
            weights[frozen.name].copy_(frozen.master)
        is_spread = self._ranks.size > 1 and not self._is_replicated
        for partition in self.partitions:
            whole = weights[partition.name].zero_()
            partition.of_whole(whole).copy_(partition.within(partition.master))
            if is_spread:
                dist.all_reduce(whole)
