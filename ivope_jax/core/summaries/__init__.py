"""Logs reduced to cells, in the layouts that suit their number."""
