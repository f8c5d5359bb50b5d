"""What each route does. An endpoint's docstring is its description in the OpenAPI document."""
