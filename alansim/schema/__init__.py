"""The keys of a scenario, their units and their limits. `settings` is the top level."""
