"""What the owner sets up once: providers and the SillyTavern extension."""
