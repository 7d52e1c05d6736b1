"""Rejects learners and scenario keys that require a simulator, before any request is sent."""

from alansim.errors import InputError, KeyPath
from alansim.experiments.learner_config import check_learner_compatibility, check_saved_is_used
from alansim.network.phase import Phase
from alansim.scenario.scenario import Scenario
from learners import Sees
from learners.registry import LearnerSpec

MAX_REQUESTS = 5_000_000
CLIENT_EVENT_KINDS = ("surge", "mix", "new_patterns", "withdraw", "introduce")
"""The event kinds that a client can apply without control of the servers."""


def check_for_selector(
    scenario: Scenario, spec: LearnerSpec, require_single_eep: bool = False
) -> None:
    """Raise InputError if the learner or a routing rule requires simulator-only state."""
    check_saved_is_used(scenario, [spec])
    check_learner_compatibility(scenario, [spec])
    if spec.sees in (Sees.LABELS, Sees.EVERYTHING):
        requirement = (
            "labels from the oracle" if spec.sees is Sees.LABELS else "the oracle's knowledge"
        )
        alternative = (
            f"{spec.target}(feedback=rewards)" if "feedback" in spec.parameters else "thompson"
        )
        raise InputError(
            f"{spec.name} needs {requirement}, which real services cannot provide. "
            f"Choose a learner that sees rewards or performance, such as {alternative}."
        )
    idle_network = Phase.create_initial(scenario)
    with scenario.document.locate_errors():
        for name, rule, eeps in zip(
            scenario.routes, idle_network.router.rules, idle_network.default_eeps.T, strict=True
        ):
            varies_by_client = require_single_eep and len({*eeps.tolist()} - {-1}) > 1
            if varies_by_client or (rule.dynamic and len(scenario.layout.eeps) > 1):
                raise InputError(
                    f"route '{name}' can select several EEPs, but an endpoint represents one EEP. "
                    "List EEPs by name, or write `routing: learner`.",
                    ("network", "routing"),
                )


def check_for_live_run(scenario: Scenario, spec: LearnerSpec) -> None:
    """Like `check_for_selector`, also rejecting simulator-only keys and multi-EEP routes."""
    check_for_selector(scenario, spec, require_single_eep=True)
    settings = scenario.settings
    unsupported: dict[KeyPath, object] = {
        **{
            ("events", index, event.kind): event.kind not in CLIENT_EVENT_KINDS
            for index, event in enumerate(settings.events)
        },
        ("failures",): settings.failures,
        ("processes",): settings.processes,
        ("feedback", "profile"): settings.feedback.profile,
    }
    with scenario.document.locate_errors():
        for key, is_set in unsupported.items():
            if is_set:
                raise InputError(
                    f"`{key[-1]}` is supported only in a simulation. Remove it for a live run.", key
                )
        if "send_delay_s" in settings.workload.fields:
            key = ("workload", "fields", "send_delay_s")
            raise InputError(
                "'send_delay_s' is a reserved column in a live run. Rename the field.", key
            )
        if scenario.n_requests > MAX_REQUESTS:
            message = (
                f"a live run allows at most {MAX_REQUESTS:,} requests, got {scenario.n_requests:,}."
            )
            raise InputError(message, ("duration" if settings.duration else "epochs",))
