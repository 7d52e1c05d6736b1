"""What load does to a choice's reward, and what the choice costs other requests."""

from learners.load.model import IdleRewards, LoadModel

__all__ = ["IdleRewards", "LoadModel"]
