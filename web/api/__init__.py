"""The JSON API: one blueprint for each interface. Views parse, call and return."""
