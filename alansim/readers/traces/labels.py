"""Parses label columns: each request's client and class."""

import difflib
import hashlib
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence

import numpy as np

from alansim.errors import InputError
from alansim.readers.headings import fold_case
from alansim.readers.traces.columns import ColumnReader
from alansim.readers.traces.rows import PADDING, Cells, InputTable, factorize, join_labels
from alansim.schema.trace import ClassColumn, ClientColumn
from alansim.schema.values import MAX_NAME_LENGTH
from learners.arrays import Indices

MAX_CLASSES = 1000


class LabelReader(ColumnReader):
    def __init__(self, table: InputTable, heading: str | int, name: str) -> None:
        super().__init__(table, heading, ("columns", name))
        self.buffer = bytearray()

    @abstractmethod
    def encode_label(self, label: str, row: int) -> int:
        """Return the integer code of `label`, which first occurs at `row`."""

    def add_block(self, cells: Cells, first_row: int) -> None:
        is_grouped = len(self.column_indices) > 1
        column = join_labels(cells, self.column_indices) if is_grouped else cells[self.column_index]
        labels, label_indices = factorize(column)
        # Labels are numbered in order of appearance, so each is new where the maximum rises.
        rows = first_row + np.maximum.accumulate(label_indices).searchsorted(np.arange(len(labels)))
        indices = []
        for label, row in zip(labels, rows.tolist(), strict=True):
            is_empty = not (
                cells[self.column_index][row - first_row].as_py() if is_grouped else label
            ).strip(PADDING)
            if is_empty or "\N{REPLACEMENT CHARACTER}" in label:
                message = (
                    "is not UTF-8. Save the file as UTF-8, or set, for example, `encoding: cp1252`."
                )
                raise self.make_error(row, message, () if is_empty else ("encoding",))
            indices.append(self.encode_label(label.strip(PADDING), row))
        self.buffer.extend(np.array(indices, np.intp)[label_indices].data)


class ClassReader(LabelReader):
    def __init__(self, table: InputTable, column: ClassColumn) -> None:
        super().__init__(table, column.column, "class")
        if column.group:
            self.column_indices.insert(
                0, table.find_column_index(column.group, (*self.key, "group"))
            )
        self._index_by_label: dict[str, int] = {}

    def encode_label(self, label: str, row: int) -> int:
        label = unicodedata.normalize("NFC", label)
        if len(label) > MAX_NAME_LENGTH:  # The hash keeps truncated names distinct.
            digest = hashlib.blake2b(label.encode(), digest_size=8).hexdigest()
            label = f"{label[: MAX_NAME_LENGTH - len(digest) - 1]}~{digest}"
        if self._index_by_label.setdefault(label, len(self._index_by_label)) == MAX_CLASSES:
            raise self.make_error(row, f"exceeds the limit of {MAX_CLASSES:,} classes.")
        return self._index_by_label[label]

    def get_values(self) -> tuple[Indices, tuple[str, ...]]:
        """Return each row's index into the sorted class names, and those names."""
        names, ranks = np.unique(np.array(list(self._index_by_label), object), return_inverse=True)
        self.add_note(f", {len(names):,} in all, such as '{names[0][:40]}'")
        return ranks[np.frombuffer(self.buffer, np.intp)], tuple(names)


class ClientReader(LabelReader):
    """Maps client names to indices, and hashes other labels, such as addresses, onto them."""

    def __init__(self, table: InputTable, column: ClientColumn, clients: Sequence[str]) -> None:
        super().__init__(table, column.column, "client")
        if not clients:
            raise InputError("`network.clients` must have >= 1 client, got 0.", self.key)
        self.clients, self.spread = clients, column.spread
        folded_counts = Counter(map(fold_case, clients))
        self._index_by_name = {
            fold_case(client): i
            for i, client in enumerate(clients)
            if folded_counts[fold_case(client)] == 1
        }
        self._index_by_name |= {name: i for i, name in enumerate(clients)}
        self._has_client_name = False
        self._unknown_label_rows: dict[str, int] = {}
        """The first 20 labels that are not client names, with their rows, for spelling checks."""

    def encode_label(self, label: str, row: int) -> int:
        index = self._index_by_name.get(label, self._index_by_name.get(fold_case(label)))
        if index is not None and not self.spread:
            self._has_client_name = True
            return index
        if len(self._unknown_label_rows) < 20:
            self._unknown_label_rows.setdefault(label, row)
        # A hash, so that an identity's client depends on no other row.
        digest = hashlib.blake2b(fold_case(label).encode(), digest_size=8).digest()
        return int.from_bytes(digest) % len(self.clients)

    def get_values(self) -> Indices:
        for label, row in () if self.spread else self._unknown_label_rows.items():
            matches = difflib.get_close_matches(
                fold_case(label[:200]), self._index_by_name, n=1, cutoff=0.75
            )
            if matches or self._has_client_name or self.spread is False:
                suggestion = (
                    f" Did you mean '{self.clients[self._index_by_name[matches[0]]]}'?"
                    if matches
                    else ""
                )
                raise self.make_error(
                    row,
                    f"is not among the clients ({', '.join(self.clients[:12])}).{suggestion} "
                    "Correct it or "
                    "add it to `clients`. If the column holds users or addresses, write "
                    f"`client: {{column: {self.heading}, spread: true}}`.",
                )
        indices = np.frombuffer(self.buffer, np.intp)
        example = next(iter(self._unknown_label_rows), "")[:40]
        description = (
            f"whose values (such as '{example}') are spread by hash" if example else "by name"
        )
        used_count = np.count_nonzero(np.bincount(indices))
        self.add_note(f", {description} over {used_count:,} of {len(self.clients):,} clients")
        return indices
