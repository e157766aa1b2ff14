"""One conversation: its turns, its history and its replies."""
