"""Recognise, plan, fold and recall, as plain functions with no I/O."""
