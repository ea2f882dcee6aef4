"""Enrolled machines, from the server's side: their bundles, their events and their holds."""
