"""What users do with a stored chat."""
