"""Starts a server for a bundle, and talks to one."""
