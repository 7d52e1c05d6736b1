"""The interface of learners, which choose a proxylet type for each request."""

from learners.function import from_request
from learners.interface import (
    FIELDS,
    EepSpec,
    Feedback,
    Learner,
    LinkSpec,
    Metafile,
    Outcome,
    Paths,
    PracticeTasks,
    Problem,
    Request,
    Requests,
    Sees,
    State,
)

__all__ = [
    "FIELDS",
    "EepSpec",
    "Feedback",
    "Learner",
    "LinkSpec",
    "Metafile",
    "Outcome",
    "Paths",
    "PracticeTasks",
    "Problem",
    "Request",
    "Requests",
    "Sees",
    "State",
    "from_request",
]
