"""Request generation: arrival times, clients and fields, all determined by the seed."""
