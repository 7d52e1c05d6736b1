"""A synthetic environment and a harness for testing learners without a simulation."""
