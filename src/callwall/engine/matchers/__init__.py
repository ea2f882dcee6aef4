"""The parts of a rule, each compiled to a test of a call."""
