"""What rules and guards ask of a script: its commands, paths and destinations."""
