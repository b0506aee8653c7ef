"""One run, on rank 0: check all that can be checked, train, and leave the best weights."""

import logging
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from mpengine.checkpoint.layout import DataLayout
from mpengine.checkpoint.writing import Lora
from mpengine.errors import EngineError, InputError
from mpengine.options.training import Recipe, RunOptions
from mpengine.runtime.groups import Groups
from mpengine.runtime.world import World
from mpengine.training import lora
from mpengine.training.base import Base
from mpengine.training.dataset import Dataset, Songs
from mpengine.training.export import export_adapter, export_model
from mpengine.training.export_card import ModelFacts
from mpengine.training.folder import Record, RunFolder
from mpengine.training.loop import DivergedError, Loop, deferring_signals
from mpengine.training.parallel_model import ParallelModel
from mpengine.training.placement import group_size_for, place, zero_stage_for
from mpengine.training.plan import check_optimizer, make_plan
from mpengine.training.progress import perplexity
from mpengine.training.rank import WEIGHT, TrainingRank
from mpengine.training.result import TrainingResult
from mpengine.training.resuming import check_unchanged, finished, recorded_options, resumed_recipe

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

_log = logging.getLogger(__name__)


def run_training(world: World, recipe: Recipe, options: RunOptions) -> TrainingResult:
    if not options.output:
        raise InputError("name a folder for the model with --output")
    with closing(RunFolder(Path(options.output).expanduser())) as folder:
        record = folder.read_record() if options.resume else None
        if record and record.is_finished:
            _log.info("the run in %s has already finished", folder.path)
            return _result(folder, record)
        if record:
            recipe = resumed_recipe(recipe, record)
        elif not options.overwrite:
            folder.refuse_if_used()
        return Run(world, recipe, options, folder, record).train()


class Run:
    def __init__(
        self,
        world: World,
        recipe: Recipe,
        options: RunOptions,
        folder: RunFolder,
        record: Record | None,
    ) -> None:
        """Reads the base and the songs, and writes nothing."""
        self._world = world
        self._recipe = recipe
        self._options = options
        self._folder = folder
        self._base = base = Base(recipe)
        if folder.path.resolve() in {path.resolve() for path in base.folders}:
            raise InputError(f"the output {folder.path} holds the base: choose another folder")
        self._group_size = group_size_for(world.size, options, base)
        uses_zero = zero_stage_for(world.size // self._group_size, options) is not None

        songs = Songs(recipe)
        if folder.path.resolve() in {file.parent.resolve() for file in songs.files}:
            raise InputError(f"the output {folder.path} holds songs: choose another folder")
        base.learn_to_spell(songs.texts())
        self._dataset = dataset = Dataset(songs, base.tokenizer, base.most_tokens, recipe)
        if record:
            check_unchanged(record, songs.fingerprint(), base.fingerprint)
        epoch_size = dataset.stream.epoch_size
        pinned = base.checkpoint.pinned_options if base.checkpoint else {}
        self._record = record or Record(
            recipe=recorded_options(recipe.replace(**pinned)),
            plan=make_plan(recipe, base.config, epoch_size, dataset.mean_tokens, uses_zero),
            data_fingerprint=songs.fingerprint(),
            base_fingerprint=base.fingerprint,
        )
        plan = self._record.plan
        check_optimizer(plan.optimizer, uses_zero)
        _log.info(
            "%d steps of %d examples (%.1f epochs) at a learning rate of %.2g, with %d held out",
            plan.steps, plan.batch_size, plan.steps * plan.batch_size / epoch_size,
            plan.learning_rate, len(dataset.held_out),
        )  # fmt: skip

    def train(self) -> TrainingResult:
        local = TrainingRank(self._world.watchdog)
        with closing(Groups(self._world, local, self._group_size)) as groups:
            model = self._load(groups)
            loop = Loop(model, self._dataset, self._base.tokenizer, self._folder, self._record)
            with deferring_signals(self._world) as stop_signals:
                try:
                    loop.run(stop_signals)
                except DivergedError as error:
                    raise EngineError(f"{error}. {self._keep_best(loop.record)}") from None
                kept = self._keep_best(loop.record)
                record = loop.record
                if record.step < record.plan.steps:
                    _log.info("stopped at step %d; --resume goes on. %s", record.step, kept)
                else:
                    self._folder.commit(finished(record))
                    _log.info("%s", kept)
        return _result(self._folder, record)

    def _load(self, groups: Groups) -> ParallelModel:
        base = self._base
        step = self._record.step
        setup, micro_batch_tokens = place(
            groups, base, self._record.plan, self._recipe, self._options
        )
        self._folder.lock()

        def read(name: str) -> Tensor:
            return (
                self._read_saved(step, name) if step and name in base.trained else base.read(name)
            )

        model = ParallelModel(groups, setup, micro_batch_tokens, read)
        if step:
            _log.info("resuming after step %d", step)
            for name in sorted(base.trained):
                moments = self._folder.load(step, name)
                del moments[WEIGHT]
                model.restore(name, moments, step)
        return model

    def _read_saved(self, step: int, name: str) -> Tensor:
        return self._folder.load(step, name)[WEIGHT]

    def _keep_best(self, record: Record) -> str:
        """Put the best checkpoint in the folder as a model, and tell what is there now."""
        if not record.best_step:
            return "No weights were saved"
        self._folder.publish(partial(self._export, record))
        result = _result(self._folder, record)
        told = f"{self._folder.path} has the weights of step {record.best_step}"
        if result.perplexity_before and result.perplexity_after:
            change = f"{result.perplexity_before:.2f} before, {result.perplexity_after:.2f} after"
            told += f": held-out perplexity {change}"
        return told

    def _export(self, record: Record, draft: Path) -> None:
        base = self._base
        result = _result(self._folder, record)
        facts = ModelFacts(
            base=base.checkpoint,
            documents=self._dataset.passage_count,
            held_out=len(self._dataset.held_out),
            tokens=record.tokens,
            steps=record.step,
            perplexity_before=result.perplexity_before,
            perplexity_after=result.perplexity_after,
            added_characters=len(base.growth.characters),
        )
        inherited = base.checkpoint.layout if base.checkpoint else None
        tunes = self._dataset.tunes.union(inherited.tunes if inherited else ())
        layout = DataLayout(tunes=tuple(sorted(tunes)))
        read = partial(self._read_saved, record.best_step)
        precision = self._options.save_precision

        if rank := self._recipe.lora_rank:
            assert base.checkpoint
            adapter = Lora(rank, round(lora.SCALE * rank), has_embeddings=bool(base.trained_rows))
            export = partial(export_adapter, draft, base.checkpoint, adapter)
            dtype = _DTYPES[precision or "fp32"]
        else:
            export = partial(export_model, draft, base.blueprint._replace(config=base.config))
            dtype = _DTYPES[precision] if precision else base.stored_dtype
        export(read, tokenizer=base.tokenizer, layout=layout, facts=facts, dtype=dtype)


def _result(folder: RunFolder, record: Record) -> TrainingResult:
    perplexities = {
        point.step: perplexity(point.held_out_loss)
        for point in record.history
        if point.held_out_loss is not None
    }
    return TrainingResult(
        output=folder.path,
        steps=record.step,
        best_step=record.best_step,
        perplexity_before=perplexities.get(0),
        perplexity_after=perplexities.get(record.best_step),
    )
