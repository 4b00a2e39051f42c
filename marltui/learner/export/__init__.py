"""Policies as programs that run without marltui."""
