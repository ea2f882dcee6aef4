"""Policy files and data to a Document. All validation happens here."""
