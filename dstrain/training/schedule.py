"""The learning rate, and how far a run is towards its limit."""

from dstrain.config.schema import ScheduleSettings, TrainSettings


def learning_rate(schedule: ScheduleSettings, peak: float, step: int, progress: float) -> float:
    """For update number `step`, counted from 1, which begins at `progress` of the way."""
    rate = peak
    if step < schedule.warmup_steps:
        rate = schedule.initial_lr + (peak - schedule.initial_lr) * step / schedule.warmup_steps
    elif schedule.name == "inverse_sqrt":
        rate = peak * (max(schedule.warmup_steps, 1) / step) ** 0.5
    if schedule.name == "linear_decay":
        rate *= min(1.0, (1 - progress) / schedule.decay_fraction)
    return rate


def nearest_limit(
    train: TrainSettings, steps: int, epochs: float, time_spent: float
) -> tuple[float, str]:
    """The largest fraction of any limit that is used up, and that limit's name."""
    fractions = {"max_minutes": time_spent} if train.max_minutes else {}
    if train.max_steps:
        fractions["max_steps"] = steps / train.max_steps
    if train.epoch_limit:
        fractions["max_epochs"] = epochs / train.epoch_limit
    return max((fraction, name) for name, fraction in fractions.items())
