"""Model selection on validation rows: early stopping, and paired errors summed across sites.

`error_sums` has shape (2, n_candidates): the sum over subjects of each candidate's error minus the
first candidate's, and the sum of its square. It is passed along the route, so that no single site
selects for all.
"""

import copy
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tnfl_clients.models.backbone import Backbone
from tnfl_clients.preprocessing.preprocessor import PreparedDataset, WeightedDataset
from tnfl_clients.privacy.grouping import compute_subject_weights
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_strategies.protocol.hyperparameters import Hyperparameters


def fit_with_early_stopping(
    model: Backbone,
    train: WeightedDataset,
    validation: WeightedDataset,
    hyperparameters: Hyperparameters,
    policy: DisclosurePolicy,
) -> None:
    """Restore the epoch with the lowest `validation` error, or keep the last if it is empty."""
    best_error, best_state, stale_epoch_count = torch.inf, None, 0
    for _ in islice(model.iter_epochs(train, hyperparameters, policy), hyperparameters.epochs):
        if not len(validation):
            continue
        residuals = model.predict(validation.inputs) - validation.target
        if (error := float(validation.weights @ residuals.abs())) < best_error:
            best_error, best_state, stale_epoch_count = error, copy.deepcopy(model.state_dict()), 0
        elif (stale_epoch_count := stale_epoch_count + 1) == hyperparameters.patience:
            break
    if best_state:
        model.load_state_dict(best_state)


def sum_paired_errors(errors: Tensor, data: PreparedDataset, weight: float = 1.0) -> Tensor:
    """Return the `error_sums` of `weight` times `errors`, which is (n_candidates, n_rows)."""
    row_weights = errors.new_tensor(compute_subject_weights(data.subject_index))
    subject_index = torch.tensor(data.subject_index, device=errors.device)
    differences = ((errors - errors[0]) * row_weights).T
    by_subject = errors.new_zeros(int(subject_index.max()) + 1, len(errors))
    by_subject = by_subject.index_add(0, subject_index, differences)
    error_sums = torch.stack([by_subject.sum(0), by_subject.square().sum(0)]).double().cpu()
    return error_sums * torch.tensor([[weight], [weight**2]])


def select_candidate(error_sums: Tensor) -> int:
    """Return 0, unless another candidate is better by more than its standard error."""
    return int(_compute_upper_bound(error_sums).argmin())


def compute_candidate_weights(error_sums: Tensor) -> Tensor:
    """Return weights that decay by a factor of e per median standard error behind the best."""
    upper_bound, scale = _compute_upper_bound(error_sums), error_sums[1, 1:].median().sqrt()
    if not scale:
        return one_hot(upper_bound.argmin(), len(upper_bound)).double()
    return (-upper_bound / scale).softmax(0)


def _compute_upper_bound(error_sums: Tensor) -> Tensor:
    return error_sums[0] + error_sums[1].sqrt()
