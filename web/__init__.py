"""The Flask app: guards, and one blueprint for each interface."""
