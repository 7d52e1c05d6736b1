"""The simulation loop: offer requests, apply choices, advance the network, build feedback."""
