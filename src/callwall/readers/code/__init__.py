"""Python, JavaScript, Ruby and Perl: what a program plainly does, found without running it."""
