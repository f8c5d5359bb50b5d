"""What each REST route takes, does and gives.

Their JSON is public: fields are added, never changed. An endpoint's docstring is its description
in the OpenAPI document.
"""
