"""A Document back to data, YAML or plain English."""
