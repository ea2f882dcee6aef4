"""What workers keep in the store between requests, apart from decisions."""
