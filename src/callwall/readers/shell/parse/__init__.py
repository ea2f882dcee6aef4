"""A script's text to its syntax tree."""
