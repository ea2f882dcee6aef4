"""What known programs do with their options and operands."""
