"""The columns of the load model's arrays. Times are in seconds, and sizes in bytes."""

# A station is something that requests queue for. `stations` has a row for each EEP, and one, which
# never queues, for a choice that has no EEP. As many rows follow for the links of each, which
# count as one slot whose speed is in bytes a second.
(
    SLOTS,
    SPEED,  # For links, it is infinite until they have been seen to queue.
    MEAN_TIME,  # The mean time for which the requests that have ended held it.
    URGENCY,  # Their mean of 1 ÷ time to live.
    USE,  # The share of its slots in use.
    PRICE,  # The lasting part of its price, for all its slots over one gap between arrivals.
    RECENT_WAIT,  # The wait that feedback last showed.
    LONGEST_WAIT,  # The longest wait that its recent load can explain.
    HIGHEST_LOAD,  # For EEPs: the highest load that was reported.
    BOUNDED,  # For EEPs: 1 once it has rejected a request.
    LEAST_SPEED,  # For links: the highest rate at which they have been seen to carry bytes.
) = range(11)
STATION_COLUMNS = 11

# `queues` has the same rows. It describes the present, and is not saved.
(
    LOAD,  # The last known load, plus what was sent since, less what should have ended.
    AS_OF,  # The count of requests sent at which that held.
    QUEUED_TIME,  # The mean time that the requests there will hold it.
    REPORTED,  # For EEPs: the load in the last report.
    PEAK_LOAD,  # For EEPs: the highest load reported since the last feedback.
    BYTES_SENT,  # For links: since the last feedback.
    BYTES_LEFT,  # For links: the most that can have been waiting at the last feedback.
    EXPECTED_WAIT,  # For links: what was predicted for the requests behind RECENT_WAIT.
    BYTES_DELIVERED,  # For links: a fading sum, as is the next.
    DELIVERY_TIME,
    SO_FAR,  # All that it has been sent: requests for an EEP, and bytes for links.
    READINGS,  # For EEPs: how many reports have been read since a blind model was last revised.
    READ_USE,  # The sum of their shares of the slots in use.
    TRANSIT,  # For links: the mean time that the latest replies should take with no queue.
) = range(14)
QUEUE_COLUMNS = 14

# `choices` has a row for each choice. Slot times are at a speed of 1.
(
    LINK_BYTES,  # What it puts on a link for each byte of a request's size.
    OBSERVED,  # How many slot times it has shown.
    TIME,  # Its mean slot time, which is that at the mean size.
    SIZE,
    SIZE_VARIANCE,
    COVARIANCE,  # Of size and slot time.
    PER_BYTE,
    SPREAD,  # The mean error in its slot time, as a share of that time.
    LEAST_TRANSIT,  # The least time that a request has spent outside its slot.
    LEAST_TRANSIT_PER_BYTE,
    TRIAL_COUNT,  # A decaying count of its requests that have ended.
    FAILURE_COUNT,  # The same, of those that were lost or failed.
    MEASURED_FAILURE_RATE,
    FAILURE_RATE,  # The one that decisions use, which also counts PRIOR_SUCCESS_COUNT successes.
) = range(14)
CHOICE_COLUMNS = 14
CHOICE_COLUMNS_0_2 = 10
"""The columns that release 0.2 saved. Add new ones at the end, with a default of 0."""

# `work` has a column for each bit. A request's bits multiply its slot time by 1 + Σ (bit − mean) w.
BIT_MEAN, BIT_WEIGHT = range(2)

# `shared` holds what is learned of the whole network.
(
    GAP,  # The usual time between arrivals, or 0 while it is unknown.
    MEAN_REWARD,  # Of completed requests.
    COMPLETIONS,
    WAIT_SLOPE,  # The reward lost by waiting for a whole time to live.
    WAIT_SQUARES,  # The sums of the regression that gives it.
    WAIT_PRODUCTS,
    STALL_SLOPE,  # The reward lost as a link's queue takes up all of a reply's time in transit.
    STALL_SQUARES,
    STALL_PRODUCTS,
) = range(9)
SHARED_COLUMNS = 9

# `clock` counts requests, since a learner is told the time only with its feedback. Each `_AT` is
# the count that had been sent at the latest such event.
SENT, REPORT_AT, FEEDBACK_AT, FEEDBACK_TIME, GAP_AT, GAP_TIME, REPORT_INTERVAL, BLIND = range(8)
CLOCK_COLUMNS = 8

# `sent` has a row for each recent request, at its id modulo the number of rows. The waits, the slot
# time and the risk of a drop are those predicted. The last two are its stations' SO_FAR, with it.
ID, EEP, SENT_SIZE, SENT_URGENCY, SLOT_WAIT, LINK_WAIT, SLOT_TIME, RISK = range(8)
SERIAL, BYTES_SO_FAR = 8, 9
SENT_COLUMNS = 10

# `totals` has a row for each station, and covers one feedback.
(
    BUSY,  # The seconds for which it was held.
    HARM,  # The reward that was lost in its queue.
    DELIVERED,  # For links: bytes.
    PEAK_WAIT,  # For links: the longest standing delay.
) = range(4)
TOTAL_COLUMNS = 4

MEMORY = 50
"""The requests that a moving mean covers."""
PRIOR_SUCCESS_COUNT = 2.0
"""Makes the failure rate of a choice with few recent requests tend to 0."""
