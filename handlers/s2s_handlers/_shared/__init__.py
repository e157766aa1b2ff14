"""What handlers of different stages have in common."""
