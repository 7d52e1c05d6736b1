"""Utilities that both packages use. They are here because `learners` cannot import `alansim`."""
