"""One attempt at a run, on one rank: claim the folder, build or restore the parts, and train."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

from dstrain.base.errors import Interrupted, UnsupportedError
from dstrain.base.messages import log
from dstrain.model.initialisation import initialise
from dstrain.runs.folder import RunFolder
from dstrain.runs.records import Status, Summary, Unsupported
from dstrain.runtime.devices import device_name, keep_freed_memory, matmul_rate, return_freed_memory
from dstrain.runtime.ranks import Ranks
from dstrain.tracking.address import jobs_write_to_mlflow
from dstrain.tracking.meter import Meter
from dstrain.tracking.mirror import Mirror
from dstrain.tracking.sender import Sender
from dstrain.tracking.usage import Usage
from dstrain.training.attempt import Attempt
from dstrain.training.checkpoints.files import Checkpoint, newest_whole_checkpoint
from dstrain.training.checkpoints.state import LoopState
from dstrain.training.clock import Clock
from dstrain.training.engine.ds_config import EngineSettings, load_engine_settings
from dstrain.training.engine.engine import Engine
from dstrain.training.engine.fast_path import repays_compiling
from dstrain.training.feed import Feed
from dstrain.training.freezing import freeze
from dstrain.training.loop import INTERRUPTED, ShouldStop, Trainer
from dstrain.training.memory import (
    Room,
    measure_room,
    refusing_out_of_memory,
    row_activation_bytes,
    too_few_tokens,
)
from dstrain.training.parents import Parents
from dstrain.training.record import continue_run, describe
from dstrain.training.regularisation import rate_for_choice
from dstrain.training.request import Request
from dstrain.training.selection import Selection
from dstrain.training.task import Task
from dstrain.training.validation import Validator


def run_training(request: Request, ranks: Ranks, should_stop: ShouldStop) -> dict[str, Any]:
    """Returns the run's summary."""
    run = RunFolder(request.out)
    mirrors = ranks.is_first and request.recipe.tracking.mlflow and jobs_write_to_mlflow()
    with ExitStack() as cleanup:
        with ranks.progress.unhurried():
            rate = rate_for_choice(request.recipe, ranks)
            with ranks.together():
                task, parents = request.plan(rate)
                load_engine_settings(request.ds_config, None)
                if ranks.is_first:
                    cleanup.enter_context(run.claimed())
                    cleanup.enter_context(_noting_refusal(run))
                settings = load_engine_settings(
                    request.ds_config, ranks.device, ranks.size, task.parameters
                )
            with ranks.together():
                run.await_sight(ranks.hosts[ranks.rank])
                definition = request.define(task, parents)
                run_id, is_finished = continue_run(run, definition)
                record = describe(definition, run_id, settings, ranks)
                usage = Usage(run, record, request.started_at, ranks.is_first)
            if ranks.first(is_finished):
                log.info("%s has already finished. Raise a limit to train it further.", run.path)
                if mirrors:
                    Mirror(Sender(run).send).close()
                return run.result()
            checkpoint = newest_whole_checkpoint(run.checkpoints, ranks)
            trainer, _ = assemble(
                task, settings, parents, run, ranks, usage, should_stop, checkpoint
            )
        cleanup.callback(trainer.feed.close)
        parents.models.clear()
        attempt = trainer.attempt
        cleanup.enter_context(attempt.progress_line)
        record.engine = record.engine.model_copy(update=asdict(attempt.engine.path))
        with ranks.together():
            if ranks.is_first:
                Summary.remove(run.path)
                run.begin(record)
                usage.save_if_possible()
                run.rewind_metrics(attempt.state.step)
                trainer.selection.snapshots.rewind(attempt.state.step)
        mirror = Mirror(Sender(run).send) if mirrors else None
        ending: Status = "FAILED"
        try:
            if not checkpoint and parents.fill_everything:
                # So that a model that training only harms stays the best.
                trainer.selection.validate(ranks.first(attempt.clock.seconds_for_validation() / 3))
            reason = trainer.train(request.profiles)
            if reason == INTERRUPTED:
                ending = "KILLED"
                message = f"Stopped at step {attempt.state.step}. The same command resumes."
                ranks.raise_first(Interrupted(message))
            with ranks.together():
                if ranks.is_first:
                    attempt.summary(reason).write(run.path)
            ending = "FINISHED"
        finally:
            usage.save_if_possible(ending)
            if mirror:
                with ranks.progress.unhurried():
                    mirror.close(attempt.clock.seconds_left() - 1.5)
                usage.save_if_possible(ending)
        return run.result()


@contextmanager
def _noting_refusal(run: RunFolder) -> Iterator[None]:
    """So that a study can tell a setting that the hardware cannot run from a failure."""
    Unsupported.remove(run.path)
    try:
        with refusing_out_of_memory():
            yield
    except UnsupportedError as error:
        Unsupported(reason=str(error)).write(run.path)
        raise


def assemble(
    task: Task,
    settings: EngineSettings,
    parents: Parents,
    run: RunFolder,
    ranks: Ranks,
    usage: Usage,
    should_stop: ShouldStop,
    checkpoint: Checkpoint | None = None,
) -> tuple[Trainer, Room]:
    recipe = task.recipe
    if settings.stage >= 2 and ranks.size > 1 and ranks.device.type == "cpu":
        return_freed_memory()
    else:
        keep_freed_memory()
    objective = task.new_objective()
    state = LoopState.model_validate(checkpoint.state) if checkpoint else LoopState()
    if checkpoint:
        checkpoint.load_weights(objective.model)
    else:
        initialise(objective.model, recipe.seed)
        parents.copy_into(task.stored(objective))
    if frozen := freeze(objective.model, recipe.train.freeze or []):
        log.info("%.1fM parameters are frozen.", frozen / 1e6)
    shape = task.row_shape(objective)
    parameters = task.parameters
    with ranks.together():
        row_bytes = row_activation_bytes(task, objective, shape)
    objective.model.recompute_activations(recipe.train.activation_checkpointing)

    for correction in settings.corrections:
        log.info("%s: %s.", settings.name, correction)
    engine = Engine(objective, recipe.optimizer, settings, ranks, parents.inheritance(recipe))
    room = measure_room(task, row_bytes, shape, settings, ranks)
    with ranks.together():
        rows = room.rows_per_micro_batch()
    (ceiling,) = ranks.sum([matmul_rate(ranks.device, settings.dtype)])
    with ranks.together():
        validator = Validator(task, objective, shape, rows, ranks)
    streams = range(ranks.rank, shape.rows, ranks.size)
    feed = Feed(task, objective, shape, streams, rows, state.step, state.cursors, ranks.device)
    epoch_tokens = sum(task.tokens_per_side(objective))
    compiles = recipe.train.compile
    if compiles is None:
        # On a CPU, compiling gains nothing.
        repays = repays_compiling(recipe.train, epoch_tokens, parameters, ceiling)
        compiles = ranks.device.type == "cuda" and repays
    replays = recipe.train.compile is not False and not recipe.train.activation_checkpointing
    engine.speed_up(feed.samples(), compiles, replays)
    if checkpoint:
        checkpoint.load_optimizer_state(engine)
        engine.optimizer.applied_steps = state.step - state.skipped_steps
        engine.loss_scaler_state = state.loss_scaler
    meter = Meter(
        state.totals,
        state.since_logged,
        ranks,
        epoch_tokens,
        ceiling,
        engine.stopwatch,
        objective.metrics,
    )

    log.info(
        "Training %.1fM parameters on %d x %s with %s (ZeRO-%d, %s); an update is %d rows of %s "
        "tokens.",
        parameters / 1e6, ranks.size, device_name(ranks.device), settings.name, settings.stage,
        settings.precision, shape.rows, "+".join(map(str, shape.capacities)),
    )  # fmt: skip
    tokens, is_gpu = recipe.train.tokens_per_update, ranks.device.type == "cuda"
    if warning := too_few_tokens(shape.rows, tokens, ranks.size, is_gpu):
        log.warning(warning)
    if checkpoint:
        log.info("Resuming from step %d.", state.step)
    clock = Clock(recipe, usage, state.totals)
    attempt = Attempt(task, run, ranks, engine, state, usage, meter, clock)
    return Trainer(attempt, feed, Selection(attempt, validator), should_stop), room
