"""The effect of an outage on in-flight requests."""

from collections.abc import Iterable

from alansim.network.eep import IN_TRANSIT, PENDING, RUNNING, WAITING, Eep
from alansim.network.lifecycle import FAILED, RequestLifecycle
from alansim.network.messages import Job
from alansim.network.paths import NetworkGraph
from alansim.schema.conditions import Component, make_link_component


def is_down(eep: Eep, components: frozenset[Component]) -> bool:
    return ("eep", eep.name) in components or ("node", eep.name) in components


def apply_outage(
    lifecycle: RequestLifecycle,
    graph: NetworkGraph,
    jobs: Iterable[Job],
    components: frozenset[Component],
    now: float,
) -> None:
    """Fail each job that depends on one of `components`, which went down at `now`."""
    failed_eeps = {eep.index for eep in lifecycle.eeps if is_down(eep, components)}
    cutoff_time = now + lifecycle.tolerance  # A job that ends exactly at `now` is not affected.
    failed_jobs = []
    for job in jobs:
        is_transfer_aborted = job.delivery_time > cutoff_time and job.path.crosses_any(components)
        if is_transfer_aborted:
            job.hop_index, job.delivery_time = -1, now
        if job.end_time > cutoff_time and (
            is_transfer_aborted or _depends_on_failed_component(job, failed_eeps, components)
        ):
            failed_jobs.append(job)
    for fetch in list(lifecycle.fetches.values()):
        if fetch.eep.index in failed_eeps or fetch.path.crosses_any(components):
            fetch.hop_index = -1
            lifecycle.remove_fetch(fetch)
            failed_jobs += [job for job in fetch.jobs if job.outcome == PENDING]

    for job in failed_jobs:
        if job.outcome == PENDING:
            lifecycle.abort(job, now, FAILED)
        else:  # Its outcome was computed ahead of the clock.
            job.end_time, job.outcome = now, FAILED
    failed_nodes = {component[1] for component in components if component[0] == "node"}
    for ends, hop in graph.hops.items():
        if hop.busy_until > now and (
            make_link_component(*ends) in components or failed_nodes.intersection(ends)
        ):
            hop.clear(now)
    for eep in lifecycle.eeps:
        eep.dispatch(now)


def _depends_on_failed_component(
    job: Job, failed_eeps: set[int], components: frozenset[Component]
) -> bool:
    """Return whether `job` is at a failed EEP, or in transit to one or over a failed path."""
    if job.stage == IN_TRANSIT:
        path = job.phase.table.get_path_to_client(job.eep_index, job.client)
        return job.eep_index in failed_eeps or (path is not None and path.crosses_any(components))
    return job.stage in (WAITING, RUNNING) and job.eep_index in failed_eeps
