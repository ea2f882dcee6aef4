"""Where each value of a run came from: what prompts and results teach, and what a call asks."""
