"""Named accessors for a `LoadModel`'s estimates, so that tests do not index its arrays."""

from learners.load import pricing, tables


def get_mean_slot_time(model, choice):
    return model.choices[choice, tables.TIME]


def predict_slot_time(model, choice, size):
    return pricing.slot_time(model.choices, choice, size)


def get_link_rate(model, eep_index=0):
    """Return the estimated rate of an EEP's links in bytes/s, or infinity if they never queued."""
    return model.stations[len(model.stations) // 2 + eep_index, tables.SPEED]


def get_slot_count(model, eep_index=0):
    return model.stations[eep_index, tables.SLOTS]


def get_saved_slot_count(model, eep_index=0):
    return model.state()["stations"][eep_index, tables.SLOTS]


def get_queue_capacity(model, eep_index=0):
    """Return the inferred capacity of an EEP's queue, or None if it appears unbounded."""
    is_bounded, peak_load = model.stations[eep_index, [tables.BOUNDED, tables.HIGHEST_LOAD]]
    return peak_load - get_slot_count(model, eep_index) if is_bounded else None


def get_wait_slope(model):
    """Return the estimated reward lost by waiting for one time to live."""
    return model.shared[tables.WAIT_SLOPE]


def get_completion_count(model):
    return model.shared[tables.COMPLETIONS]


def split_choice_columns(choices):
    """Split per-choice estimates into those that release 0.2 saved, and the failure statistics."""
    return choices[:, : tables.CHOICE_COLUMNS_0_2], choices[:, tables.CHOICE_COLUMNS_0_2 :]
