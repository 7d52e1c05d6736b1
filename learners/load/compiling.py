"""How the load model's functions are compiled."""

from learners.compiled import compiled

entry = compiled()
"""For a function that makes arrays."""

inner = compiled(forceinline=True, error_model="numpy", _nrt=False)
"""For one that makes none. Counting references to its arguments would take most of its time."""
