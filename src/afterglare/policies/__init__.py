"""The `Policy` protocol, and the policies that follow it."""
