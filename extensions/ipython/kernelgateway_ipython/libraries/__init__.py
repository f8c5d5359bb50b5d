"""Makes the image's libraries behave well for a model."""
