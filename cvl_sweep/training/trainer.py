"""A model with its method and optimiser, and one pass over the training questions."""

import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from cvl_sweep.methods import Context, Method, Outcome, Task
from cvl_sweep.metrics import TRAIN_SPEED
from cvl_sweep.models import Batch, Model
from cvl_sweep.models.questions.packing import QuestionPacker
from cvl_sweep.models.questions.pretrained import EncoderInfo, load_encoder
from cvl_sweep.spec.components import build_component, get_used_keys, is_custom
from cvl_sweep.spec.config import ModelConfig, TrainConfig, TrialConfig, is_pretrained_backbone
from cvl_sweep.training.accumulator import MetricAccumulator
from cvl_sweep.training.fast_paths.cuda_graphs import CudaGraphBackend, CudaGraphCache
from cvl_sweep.training.inference import InferenceRunner
from cvl_sweep.training.inputs import batches
from cvl_sweep.training.inputs.dataset import Dataset, Split
from cvl_sweep.training.optimizer import Optimizer, compute_lr_factor


class _EpochPlan(NamedTuple):
    torch_seed: int
    method_rng: np.random.Generator
    batch_rows: list[batches.Rows]


def _plan_epoch(questions: Split, train: TrainConfig, epoch: int) -> _EpochPlan:
    order_rng, method_rng = np.random.default_rng([train.seed, epoch]).spawn(2)
    torch_seed = int(order_rng.integers(2**63))
    rows = batches.sample_batches(questions, train.batch_size, train.questions_per_image, order_rng)
    return _EpochPlan(torch_seed, method_rng, rows)


def resolve_model_config(config: TrialConfig, dataset: Dataset) -> ModelConfig:
    """GloVe, where the store has it, decides the width of the embedding."""
    glove = dataset.glove
    return config.model if glove is None else replace(config.model, embedding=glove.shape[1])


def find_encoder(config: ModelConfig) -> EncoderInfo | None:
    """Loads the pretrained encoder that `config.backbone` names, if the model reads that key."""
    is_used = "model.backbone" in get_used_keys("model", config.name)
    if is_used and is_pretrained_backbone(config.backbone):
        return load_encoder(config.backbone).info
    return None


def build_model(config: TrialConfig, dataset: Dataset) -> Model:
    """Returns the initial model, on the CPU."""
    sizes = replace(dataset.sizes, encoder=find_encoder(config.model))
    torch.manual_seed(config.train.seed)
    model: Model = build_component("model", resolve_model_config(config, dataset), sizes)
    if dataset.glove is not None and (table := model.word_vectors()) is not None:
        glove = torch.from_numpy(dataset.glove)
        has_vector = glove.any(dim=1)
        std = glove[has_vector].std(correction=0)
        table.data = torch.where(has_vector[:, None], glove, table.data * std)
    return model


class Trainer(InferenceRunner):
    """Trains one trial's model.

    Args:
        config: The trial's settings.
        dataset: The store, with its features on the device to train on.
        use_graphs: False runs every step eagerly.
        use_kernels: False uses torch's operations only.
    """

    def __init__(
        self,
        config: TrialConfig,
        dataset: Dataset,
        *,
        use_graphs: bool = True,
        use_kernels: bool = True,
    ) -> None:
        # A user's class may run Python that a replay would skip, or need what the kernels lack,
        # such as gradients of the regions.
        is_builtin = not is_custom(config.model.name) and not is_custom(config.method.name)
        model = build_model(config, dataset)
        bias = model.classifier.bias
        initial_logit = 0.0 if bias is None else bias.detach().mean().item()
        super().__init__(
            model,
            dataset.features,
            config.train.precision,
            use_kernels=use_kernels and is_builtin,
        )
        self.config, self.dataset = config, dataset
        self.questions = dataset.load_all_training() if config.train.refit_epochs else dataset.fit
        widths = self.model.asked_width, self.model.classifier.in_features
        task = Task(self.questions.types, dataset.prior, *widths, initial_logit)
        method_config = config.resolve_warmup().method
        self.method: Method = build_component("method", method_config, task).to(self.device)
        if encoder := model.dataset_sizes.encoder:
            self.cached_encodings = dataset.load_encodings(encoder.name)
        self.optimizer = Optimizer(self.model, self.method, config.train, self.dtype)
        self.state = nn.ModuleDict(
            {"model": self.model, "method": self.method, "optimizer": self.optimizer}
        )
        self.packer = QuestionPacker(self.questions.words) if self.uses_kernels else None
        self._graph_obstacle = None
        if not is_builtin:
            self._graph_obstacle = "the spec names a class of your own"
        elif os.environ.get("CVL_SWEEP_EAGER"):
            self._graph_obstacle = "CVL_SWEEP_EAGER is set"
        elif not use_graphs:
            self._graph_obstacle = "capturing a graph failed"
        is_graphed = self.device.type == "cuda" and self._graph_obstacle is None
        state_tensors = list(self.state.state_dict().values())
        self.graphs = CudaGraphCache(CudaGraphBackend(), state_tensors) if is_graphed else None
        self._planner = ThreadPoolExecutor(1)
        self._plans: dict[int, Future[_EpochPlan]] = {}

    @property
    def precision(self) -> str:
        """`train.precision`, with `auto` resolved."""
        return str(self.dtype).removeprefix("torch.")

    def describe_execution(self) -> dict[str, str]:
        """Describes how the steps run. `fallback` lists each unused fast path, with the reason."""
        graph_obstacle = self.graphs.obstacle if self.graphs else self._graph_obstacle
        is_streamed = self.features.location == "streamed"
        obstacles = {
            "eager steps": graph_obstacle if self.device.type == "cuda" else None,
            "no fused kernels": self.kernel_obstacle,
            "unshared features": self.features.sharing_obstacle,
            "streamed features": "they do not fit on the GPU" if is_streamed else None,
        }
        return {
            "steps": "graphs" if self.graphs and not graph_obstacle else "eager",
            "kernels": "fused" if self.uses_kernels else "torch",
            "features": self.features.location,
            "precision": self.precision,
            "fallback": "; ".join(
                f"{mode} ({reason})" for mode, reason in obstacles.items() if reason
            ),
        }

    def step(self, batch: Batch, context: Context) -> Outcome:
        context = replace(context, drawn=self.method.draw(batch, context))
        if self.graphs:
            return self.graphs.run(self._run_step, batch, context)
        return self._run_step(batch, context)

    def compute_gradients(self, batch: Batch, context: Context) -> Outcome:
        with self.activate_kernels():
            with self.autocast():
                outcome: Outcome = self.method(self.model, self.model.augment(batch), context)
            self.optimizer.compute_gradients(outcome.objective)
        return outcome.detach()

    def _run_step(self, batch: Batch, context: Context) -> Outcome:
        outcome = self.compute_gradients(batch, context)
        self.optimizer.apply_gradients()
        return outcome

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Every draw follows from the seed and `epoch`, so resuming needs no random state."""
        started = time.perf_counter()
        train, questions = self.config.train, self.questions
        prefetched = self._plans.pop(epoch, None)
        plan = prefetched.result() if prefetched else _plan_epoch(questions, train, epoch)
        if self.device.type == "cuda" and epoch < train.last_epoch:  # Else the GPU would wait.
            self._plans = {
                epoch + 1: self._planner.submit(_plan_epoch, questions, train, epoch + 1)
            }
        torch.manual_seed(plan.torch_seed)
        context, step_count = Context(epoch, plan.method_rng), len(plan.batch_rows)
        self.state.train()
        accumulator = MetricAccumulator(len(questions), self.device)
        for step, rows in enumerate(plan.batch_rows, start=(epoch - 1) * step_count):
            self.optimizer.learning_rate.fill_(
                train.lr * compute_lr_factor(train, step, step_count)
            )
            batch = self.build_batch(questions, rows, train.questions_per_image, self.packer)
            accumulator.add(self.step(batch, context))
        metrics = {
            name: value.item()
            for name, value in accumulator.compute_metrics(self.method.cap).items()
        }
        metrics[TRAIN_SPEED] = len(questions) / (time.perf_counter() - started)
        return metrics
