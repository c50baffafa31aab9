"""Trains the AgeMoE network on the residuals of the linear path, with distillation on replay."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tnfl_clients.learners.model_selection import select_candidate, sum_paired_errors
from tnfl_clients.models.adam import Adam
from tnfl_clients.models.agemoe import AgeMoE
from tnfl_clients.preprocessing.preprocessor import PreparedDataset
from tnfl_strategies.protocol.hyperparameters import Hyperparameters

HUBER_DELTA = 0.15
DISTILLATION_WEIGHT = 0.25
MIN_STEPS, MAX_STEPS, MAX_STAGES = 10, 1000, 4
MIN_TUNING_ROWS = 50
INPUT_NOISE_SCALE, MAX_INPUT_NOISE = 1.5, 1.5
REFERENCE_STEP_COUNT = 100
"""Longer stages use a lower learning rate and less distillation, as replay is only a Gaussian."""
ROUTE_STEP_BUDGET = 400
"""Divided among the sites in proportion to their subject counts."""


@torch.no_grad()
def compute_scale_errors(model: AgeMoE, data: PreparedDataset, scales: Sequence[float]) -> Tensor:
    """Return the absolute errors (n_scales, n_rows) for candidate values of `residual_scale`."""
    linear_output = model.apply_linear_path(data.inputs)
    residual = model.eval().apply_network(data.inputs[:, model.encoder_columns])
    predictions = [model.build_mixture(linear_output + s * residual).prediction for s in scales]
    return (torch.stack(predictions) - data.target).abs()


def fit_residual_network(
    model: AgeMoE,
    train: PreparedDataset,
    tune: PreparedDataset,
    replay_inputs: Tensor,
    seen_subject_count: int,
    total_subject_count: int,
    hyperparameters: Hyperparameters,
    max_epochs: float,
) -> None:
    """Fit the network to `train`, and distill its received output on `replay_inputs`.

    The two losses are weighted by the subject counts of this site and of the earlier sites, which
    sum to `seen_subject_count`. Training continues in stages of doubling length while each stage
    improves the error on `tune`, up to `max_epochs` passes over the site's subjects.
    """
    columns, batch_size = model.encoder_columns, hyperparameters.batch
    subject_count = int(train.subject_index.max()) + 1
    step_limit = max_epochs * subject_count / batch_size
    if step_limit < MIN_STEPS:
        return
    local_weight = subject_count / seen_subject_count
    # The linear path is fixed here, so its outputs are computed once.
    train_x, train_linear = train.inputs[:, columns], model.apply_linear_path(train.inputs)
    replay_x, replay_linear = replay_inputs[:, columns], model.apply_linear_path(replay_inputs)
    # With few subjects per feature the linear path still changes, so old residuals become stale.
    teacher_decay = (1 - local_weight) ** min(train.inputs.shape[1] / seen_subject_count, 0.5)
    with torch.no_grad():
        teacher_output = replay_linear + teacher_decay * model.eval().apply_network(replay_x)
        teacher_target = model.build_mixture(teacher_output).prediction
    noise_sd = min(INPUT_NOISE_SCALE * (len(columns) / seen_subject_count) ** 0.5, MAX_INPUT_NOISE)
    noise = noise_sd * torch.randn(4 * batch_size, len(columns), device=replay_inputs.device)

    def sample_indices(rows: Tensor) -> Tensor:
        count = batch_size if len(rows) else 0
        return torch.randint(max(len(rows), 1), (count,), device=rows.device)

    def compute_loss(distillation_weight: float) -> Tensor:
        local, replayed = sample_indices(train.target), sample_indices(teacher_target)
        x = torch.cat([train_x[local] + noise[sample_indices(noise)], replay_x[replayed]])
        outputs = model.apply_network(x) + torch.cat([train_linear[local], replay_linear[replayed]])
        target = torch.cat([train.target[local], teacher_target[replayed]])
        errors = (model.build_mixture(outputs).prediction - target) / model.target_sd
        errors, drift = errors.tensor_split([len(local)])
        local_loss = functional.huber_loss(errors, torch.zeros_like(errors), delta=HUBER_DELTA)
        replay_loss = (1 - local_weight) * distillation_weight * drift.square().sum() / len(local)
        return local_weight * local_loss + replay_loss

    def train_stage(step_count: int) -> None:
        model.train()
        optimizer = Adam(model, weight_decay=0.1)
        scale = min(REFERENCE_STEP_COUNT / step_count, 1) ** 0.5
        # Unscaled, Adam would let a small site move the weights as far as a large one.
        learning_rate = hyperparameters.learning_rate * local_weight**0.5 * scale
        for step in range(step_count):
            compute_loss(DISTILLATION_WEIGHT * scale).backward()
            optimizer.step(learning_rate * (1 - step / step_count))

    budget = MIN_STEPS + ROUTE_STEP_BUDGET * subject_count // total_subject_count
    step_count = int(min(max(len(train) // len(columns), budget), MAX_STEPS, step_limit))
    if len(tune) < MIN_TUNING_ROWS:
        return train_stage(step_count)
    for stage in range(MAX_STAGES):
        stage_steps = min(step_count << stage, MAX_STEPS)
        if (step_limit := step_limit - stage_steps) < 0:
            return
        old_errors = compute_scale_errors(model, tune, [1])
        old_state = copy.deepcopy(model.state_dict())
        train_stage(stage_steps)
        errors = torch.cat([old_errors, compute_scale_errors(model, tune, [1])])
        if select_candidate(sum_paired_errors(errors, tune)) == 0:
            if stage:
                model.load_state_dict(old_state)
            return
