"""Plot colours. Both palettes are distinguishable under the common colour vision deficiencies."""

OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#5D3A9B")
TOL_MUTED = (
    *("#332288", "#DDCC77", "#117733", "#88CCEE", "#882255"),
    *("#44AA99", "#CC6677", "#999933", "#AA4499", "#555555"),
)
