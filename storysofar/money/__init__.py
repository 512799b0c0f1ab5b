"""What calls cost, what they would have cost, and the limits on that."""
