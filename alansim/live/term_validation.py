"""Rejects a plugin reward term that reads a column which is not measured on real services."""

from collections.abc import Collection

from alansim.errors import InputError
from alansim.experiments.journal import SIMULATOR_ONLY_COLUMNS
from alansim.model.measures import RequestRecords
from alansim.model.user_term import UnmeasuredColumnError, evaluate_user_term
from alansim.plugins import REWARD_TERM, PluginError


class MeasuredRequests(RequestRecords):
    """Requests to real services. `unmeasured_columns` is set per instance."""

    unmeasured_columns: set[str]


def check_terms(examples: MeasuredRequests, optional_columns: Collection[str] = ()) -> set[str]:
    """Call each weighted user term on `examples`, and return the `optional_columns` that it reads.

    Raises InputError if a term reads any other unmeasured column. A read that only real requests
    trigger raises `PluginError` when they are scored.
    """
    scenario, required_columns = examples.catalogue.scenario, set[str]()
    for index, criterion in enumerate(scenario.settings.feedback.criteria):
        for name, weight in criterion.weights.items():
            while weight and name in scenario.plugins[REWARD_TERM]:
                examples.unmeasured_columns = {
                    *SIMULATOR_ONLY_COLUMNS,
                    *optional_columns,
                } - required_columns
                if (column := _find_unmeasured_read(name, examples)) is None:
                    break
                if column not in optional_columns:
                    with scenario.document.locate_errors():
                        raise InputError(
                            f"term '{name}' reads `{column}`, which is not measured on real "
                            "services. Remove the term, or compute it from other columns.",
                            ("feedback", "criteria", index, "weights", name),
                        )
                required_columns.add(column)
    return required_columns


def _find_unmeasured_read(term_name: str, examples: MeasuredRequests) -> str | None:
    try:
        evaluate_user_term(term_name, examples)
    except PluginError as failure:  # Any other failure may be due to the synthetic values.
        if isinstance(failure.__cause__, UnmeasuredColumnError):
            return failure.__cause__.column
    return None
