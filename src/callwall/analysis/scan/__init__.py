"""Reads tool descriptions and skills for instructions that turn them against their user."""
