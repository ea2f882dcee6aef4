"""PowerShell, and the `cmd` scripts that it starts: what a script plainly does, found without running it."""
