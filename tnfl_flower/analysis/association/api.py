"""The function `associate`, and the combination of several sites' results."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from tnfl_clients.association import fit_association
from tnfl_clients.data.config import DataConfig
from tnfl_clients.io.registry import DataSource
from tnfl_clients.io.table import normalize_header
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower.analysis.association.outcomes import EVENT_SPELLINGS, load_association_data
from tnfl_flower.analysis.association.result import FILES, AssociationEstimates, Contrast
from tnfl_flower.analysis.config import AssociationConfig
from tnfl_flower.output import validate_not_inputs, validate_output_paths
from tnfl_strategies.aggregation.meta_analysis import Estimate
from tnfl_strategies.protocol.errors import TnflError, format_names

logger = logging.getLogger("tnfl")


class Association(AssociationEstimates):
    """The association of age acceleration with an outcome, as `associate` returns it."""

    def save(self, output_directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the table, the forest plot, the JSON file and the report."""
        # Importing matplotlib takes longer than the regressions.
        from tnfl_flower.analysis.association.report import write_association

        write_association(self, output_directory, overwrite)


def associate(
    accelerations: DataSource,
    *,
    outcome: str,
    samples: DataSource | None = None,
    time: str | None = None,
    event: str | None = None,
    covariates: Sequence[str] | None = None,
    reference: str | None = None,
    within_subject: bool = False,
    labels: Mapping[str, str] | Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Association:
    """Regress an outcome on age acceleration at each center, and combine the estimates.

    Parameters
    ----------
    accelerations : DataFrame or path
        A run's directory, or the output of `tnfl predict`.
    outcome : str
        A numeric, binary or categorical column.
    samples : DataFrame or path, optional
        A sample sheet with the outcome and the covariates, joined by id.
    time : str, optional
        The column of times to the event or to censoring. It selects the Cox model.
    event : str, optional
        The value of `outcome` that is the event.
    covariates : sequence of str, optional
        Columns to adjust for, in addition to the clock's target and age.
    reference : str, optional
        The value of `outcome` with which each other value is compared.
    within_subject : bool
        Whether to estimate the change in acceleration between a subject's samples instead.
    labels : mapping or sequence of "LABEL=COLUMN", optional
        The columns of `samples` that hold labels.
    out : path, optional
        The output directory. Without it nothing is written.
    overwrite : bool
        Whether to replace existing results.

    Returns
    -------
    Association
        The centers' estimates and their meta-analysis.

    Raises
    ------
    TnflError
        If the input is invalid or comes from several clocks, or no center has an estimate.
    """
    options: dict[str, object] = {
        "outcome": outcome,
        "time": time,
        "event": event,
        "covariates": covariates,
    }
    options |= {"reference": reference, "within_subject": within_subject, "labels": labels}
    config = AssociationConfig.from_options(options)
    if out is not None:
        validate_not_inputs([Path(out, name) for name in FILES], [accelerations, samples])
        validate_output_paths([Path(out, name) for name in FILES], overwrite)
    data = load_association_data(accelerations, samples, config, DataConfig.from_options(options))
    contrasts, policy = {group: Contrast() for group in data.outcomes}, DisclosurePolicy()
    for group, contrast in contrasts.items():
        for center, rows in data.rows.assign(outcome=data.outcomes[group]).groupby("center"):
            try:
                adjustment = data.covariates.loc[rows.index]
                fit = fit_association(rows, adjustment, data.description.model, policy)
                contrast.centers[center] = Estimate(**fit)
            except TnflError as error:
                contrast.withheld[center] = error.public_message
    # The name of a rare group could identify its subjects, so it goes only to the local log.
    omitted = {
        group: contrasts.pop(group) for group in [*contrasts] if not contrasts[group].centers
    }
    if not contrasts:
        reasons = (f"at {c!r}, {text}" for x in omitted.values() for c, text in x.withheld.items())
        raise TnflError(f"No center has an estimate: {'; '.join(dict.fromkeys(reasons))}.")
    if omitted:
        logger.warning("No center has an estimate for the groups %s.", format_names(omitted))
    result = Association(config, data.description, contrasts)
    if out is not None:
        result.save(out, overwrite)
    return result


def combine_files(paths: Sequence[Path]) -> Association:
    """Combine the `association.json` of each site, which has estimates and no rows."""
    results = [Association.load(path) for path in paths]
    if len({*map(_get_model_key, results)}) > 1:
        raise TnflError("The sites used different outcomes, covariates, models, targets or units.")
    clocks = {result.description.clock for result in results}
    if len(clocks - {""}) > 1:
        raise TnflError(f"The sites used different clocks: {format_names(sorted(clocks - {''}))}.")
    if "" in clocks:
        logger.warning("Some results record no clock. Confirm that all sites used the same one.")
    contrasts: dict[str, Contrast] = {}
    for result in results:
        for group, contrast in result.contrasts.items():
            merged = contrasts.setdefault(group, Contrast())
            if duplicates := merged.centers.keys() & contrast.centers.keys():
                raise TnflError(f"Several files have an estimate of {format_names(duplicates)}.")
            merged.centers |= contrast.centers
            merged.withheld |= contrast.withheld
    description = results[0].description._replace(clock=max(clocks))
    return Association(results[0].config, description, contrasts)


def _get_model_key(result: Association) -> tuple:
    """Return what must be equal at all sites. Synonyms of the default event are equal."""
    config, (model, target, unit, _, adjusted_for) = result.config, result.description
    event = "" if EVENT_SPELLINGS.get(config.event.casefold()) else config.event.casefold()
    outcome = config.outcome, config.time, event, config.reference.casefold()
    return outcome, model, target, unit, frozenset(map(normalize_header, adjusted_for))
