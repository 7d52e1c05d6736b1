"""`help()` shows a class's docstring, but not a string under one of its fields."""

import dataclasses
import inspect
import re

import pytest

import alansim
import learners

PUBLIC_OBJECTS = [
    getattr(package, name) for package in (alansim, learners) for name in package.__all__
]
RECORD_TYPES = [
    value
    for value in PUBLIC_OBJECTS
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields")
]


@pytest.mark.parametrize("record_type", RECORD_TYPES, ids=lambda record_type: record_type.__name__)
def test_help_describes_every_field(record_type):
    documented_names = re.findall(r"`(\w+)`|^ +(\w+):", inspect.getdoc(record_type), re.MULTILINE)
    assert set(inspect.get_annotations(record_type)) <= {
        inline_name or section_name for inline_name, section_name in documented_names
    }
