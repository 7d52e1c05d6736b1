"""alansim run mixed -l examples/rule.py:by_size"""

from learners import from_request


@from_request
def by_size(request):
    """Select the last available type for requests over 100 kB, and the first otherwise."""
    available_types = request.available.nonzero()[0]
    return available_types[-1] if request.size > 100_000 else available_types[0]
