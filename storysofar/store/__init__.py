"""The SQLAlchemy models and the queries over them."""
