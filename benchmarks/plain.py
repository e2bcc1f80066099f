"""UpDn in plain PyTorch: the benchmarks' baseline and the tests' oracle."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cvl_sweep.data.store.store import Store
from cvl_sweep.data.vqa.vocabulary import MAX_WORD_COUNT
from cvl_sweep.models import Sizes
from cvl_sweep.spec.config import MethodConfig, ModelConfig, TrialConfig
from cvl_sweep.training.inputs.dataset import Dataset, Split
from cvl_sweep.training.optimizer import compute_lr_factor
from cvl_sweep.utils.hardware import autocast, select_fastest_dtype


class ReferenceUpDn(nn.Module):
    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__()
        hidden, words, answers, dim = config.hidden, sizes.words, sizes.answers, sizes.dim
        self.embedding = nn.Embedding(words, config.embedding)
        recurrent = {"gru": nn.GRU, "lstm": nn.LSTM}[config.backbone]
        self.recurrent = recurrent(config.embedding, hidden, batch_first=True)
        self.key = nn.Linear(dim, hidden)
        self.query = nn.Linear(hidden, hidden)
        self.attention_dropout = nn.Dropout(config.attention_dropout)
        self.attention = nn.Linear(hidden, 1, bias=False)
        self.image = nn.Linear(dim, hidden)
        self.question = nn.Linear(hidden, hidden)
        self.joint = nn.Linear(hidden, 2 * hidden)
        self.classifier_dropout = nn.Dropout(config.classifier_dropout)
        self.classifier = nn.Linear(2 * hidden, answers)

    def forward(self, regions: Tensor, words: Tensor, padding: Tensor | None = None) -> Tensor:
        states, _ = self.recurrent(self.embedding(words.clamp_min(0)))
        encoded = states[torch.arange(len(words)), (words >= 0).sum(1) - 1]
        product = self.key(regions).relu() * self.query(encoded).relu()[:, None]
        logits = self.attention(self.attention_dropout(product))
        if padding is not None:
            logits = logits.masked_fill(padding[..., None], -torch.inf)
        pooled = (logits.softmax(1) * regions).sum(1)
        joint = self.joint(self.image(pooled).relu() * self.question(encoded).relu()).relu()
        return self.classifier(self.classifier_dropout(joint))


def compute_reference_losses(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)


def compute_reference_weights(
    likelihood: Callable[[Tensor], Tensor],
    regions: Tensor,
    mixed: Iterable[Tensor],
    config: MethodConfig,
) -> Tensor:
    """CVL's weights, by one whole pass of the model for the image and for each counterfactual."""
    p, intervened = likelihood(regions), torch.stack([likelihood(image) for image in mixed])
    p_do = intervened.mean(0) if config.estimator == "mean" else intervened.log().mean(0).exp()
    base = {"ratio": p / p_do, "inverse": 1 / p_do, "doubt": 1 - p_do}[config.weight]
    return base.pow(config.power).clamp_max(config.M).nan_to_num(1.0)


def compute_reference_objective(
    losses: Tensor, weights: Tensor, config: MethodConfig, n: int
) -> Tensor:
    weighted, Q = weights * losses / weights.mean(), math.log(10 / config.gamma) + config.log_cover
    risk = weighted.mean() + (18 * weighted.var() * Q / n).sqrt()
    return (1 - config.mix_rate) * losses.mean() + config.mix_rate * risk


class ReferenceQuestions:
    """Resident on the device of `regions`. A batch has an image and a dense target per question."""

    def __init__(self, split: Split, regions: Tensor, answer_count: int) -> None:
        self.regions, self.answer_count = regions, answer_count
        padding = [(0, 0), (0, max(0, MAX_WORD_COUNT - split.words.shape[1]))]
        words = np.pad(split.words, padding, constant_values=-1).astype(np.int64)
        self.images, self.words, self.labels, self.scores = (
            torch.tensor(array, device=regions.device)
            for array in (split.images, words, split.labels, split.scores)
        )

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        targets = self.scores.new_zeros(len(rows), self.answer_count)
        targets.scatter_add_(1, self.labels[rows], self.scores[rows])
        return self.regions.index_select(0, self.images[rows]), self.words[rows], targets


def to_compute_dtype(regions: Tensor) -> Tensor:
    """The plain trainer keeps its features in the type that it computes in, to need no cast."""
    return regions.to(select_fastest_dtype(regions.device))


def load_reference_questions(
    store: Store, device: torch.device
) -> tuple[Dataset, list[ReferenceQuestions]]:
    """Fit, validation and test, over one copy of the features on `device`."""
    dataset = Dataset.load(store, torch.device("cpu"))
    regions = to_compute_dtype(torch.from_numpy(store.open_regions().map()).to(device))
    splits = dataset.fit, dataset.validation, dataset.tests["test"].split
    return dataset, [ReferenceQuestions(split, regions, dataset.sizes.answers) for split in splits]


class ReferenceTrainer:
    """The plain model with resident features, autocast, fused AdamW and cvl-sweep's recipe.

    Args:
        config: The trial's settings.
        sizes: The model's sizes.
        questions: The fit split, with features from `to_compute_dtype`.
        compile_mode: The mode of `torch.compile`, or None to run eagerly.
    """

    def __init__(
        self,
        config: TrialConfig,
        sizes: Sizes,
        questions: ReferenceQuestions,
        compile_mode: str | None,
    ) -> None:
        train, self.device = config.train, questions.regions.device
        torch.manual_seed(train.seed)
        self.config, self.questions = config, questions
        self.model = ReferenceUpDn(config.model, sizes).to(self.device)
        nn.init.constant_(self.model.classifier.bias, -math.log(sizes.answers))
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), train.lr, weight_decay=train.weight_decay, fused=True
        )
        steps_per_epoch = len(questions) // train.batch_size
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, lambda step: compute_lr_factor(train, step, steps_per_epoch)
        )
        self.compute_losses, self.compute_likelihoods = (
            torch.compile(function, mode=compile_mode) if compile_mode else function
            for function in (_compute_losses, _compute_likelihoods)
        )

    def train_epoch(self, epoch: int) -> float:
        """Drops the last partial batch, so that the compiled step has one shape."""
        method, batch_size = self.config.method, self.config.train.batch_size
        order = torch.randperm(len(self.questions), device=self.device)
        for rows in order[: len(order) - len(order) % batch_size].split(batch_size):
            batch = self.questions[rows]
            with autocast(self.device, self.questions.regions.dtype):
                losses = self.compute_losses(self.model.train(), *batch)
                if method.name == "cvl" and epoch > self.config.warmup_epochs:
                    loss = compute_reference_objective(
                        losses, self._compute_weights(*batch), method, len(order)
                    )
                else:
                    loss = losses.mean()
            loss.backward()
            nn.utils.clip_grad_norm_(self.model.parameters(), self.config.train.clip_norm)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.schedule.step()
        return loss.item()

    @torch.no_grad()
    def _compute_weights(self, regions: Tensor, words: Tensor, targets: Tensor) -> Tensor:
        method = self.config.method
        draws = torch.distributions.Beta(0.1, 1.0).sample((method.partners, len(regions), 1, 1))
        mixed = (regions[torch.randperm(len(regions))].lerp_(regions, u) for u in draws.to(regions))
        return compute_reference_weights(
            lambda image: self.compute_likelihoods(self.model.eval(), image, words, targets),
            regions,
            mixed,
            method,
        )

    @torch.no_grad()
    def evaluate_accuracy(self, questions: ReferenceQuestions) -> np.ndarray:
        """Returns each question's score."""
        scores = []
        all_rows = torch.arange(len(questions), device=self.device)
        for rows in all_rows.split(self.config.train.batch_size):
            regions, words, targets = questions[rows]
            with autocast(self.device, self.questions.regions.dtype):
                answers = self.model.eval()(regions, words).argmax(1, keepdim=True)
            scores.append(targets.gather(1, answers)[:, 0])
        return torch.cat(scores).cpu().numpy()


def _compute_losses(
    model: ReferenceUpDn, regions: Tensor, words: Tensor, targets: Tensor
) -> Tensor:
    return compute_reference_losses(model(regions, words).float(), targets)


def _compute_likelihoods(
    model: ReferenceUpDn, regions: Tensor, words: Tensor, targets: Tensor
) -> Tensor:
    return (targets * model(regions, words).sigmoid()).sum(1) / targets.sum(1)
