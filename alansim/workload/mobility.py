"""Users who move between access points."""

from collections.abc import Sequence

import numpy as np

from alansim.errors import InputError
from alansim.random_streams import create_random_stream
from alansim.schema.workload import Mobility
from learners.arrays import Floats, Indices

MAX_MOVES = 5_000_000


class MobilityModel:
    """After an exponential stay, each user moves to the next client in `path`, or a random one."""

    def __init__(self, mobility: Mobility, clients: Sequence[str], seed: int, span: float) -> None:
        self._user_count = mobility.users
        self._client_indices = np.array([clients.index(name) for name in mobility.path or clients])
        expected_move_count = span * mobility.users / mobility.stay
        if expected_move_count > MAX_MOVES:
            message = (
                f"`mobility` gives about {expected_move_count:,.0f} moves, but the limit is "
                f"{MAX_MOVES:,} per run. Reduce `users`, or increase `stay`."
            )
            raise InputError(message, ("workload", "mobility"))
        draws = create_random_stream(seed, "moves").random(
            (int(expected_move_count + 10 * expected_move_count**0.5) + 50, 3)
        )
        self._times = np.cumsum(-np.log1p(-draws[:, 0]) * mobility.stay / mobility.users)
        if mobility.path:
            self._start_indices = np.zeros(mobility.users, np.intp)
            strides = np.ones(len(draws), np.intp)
        else:
            # The stream's name determines its seed, so renaming it would change the results.
            self._start_indices = create_random_stream(seed, "first places").integers(
                len(clients), size=mobility.users
            )
            strides = 1 + (draws[:, 2] * (len(clients) - 1)).astype(np.intp)
        # Sorted by user and then by time, so that a binary search counts a user's moves.
        keys = (draws[:, 1] * mobility.users).astype(np.int64) * len(draws) + np.arange(len(draws))
        order = keys.argsort()
        self._keys = keys[order]
        self._cumulative_strides = np.append(0, strides[order].cumsum())

    def get_clients(self, draws: Floats, times: Floats) -> Indices:
        """Return the client index, at each of `times`, of the user that each draw selects."""
        users = (draws * self._user_count).astype(np.int64)
        first_key = users * len(self._times)
        start_offset = self._cumulative_strides[self._keys.searchsorted(first_key)]
        current_offset = self._cumulative_strides[
            self._keys.searchsorted(first_key + self._times.searchsorted(times))
        ]
        return np.asarray(
            self._client_indices[
                (self._start_indices[users] + current_offset - start_offset)
                % len(self._client_indices)
            ]
        )
