"""The record: events, their hash chain, and the notebook made from them."""
