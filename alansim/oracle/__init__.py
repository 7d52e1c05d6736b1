"""The references for regret, recovery and labels. See docs/concepts/oracle.md."""
