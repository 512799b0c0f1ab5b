"""Times the product beside a bare relay and LiteLLM."""
