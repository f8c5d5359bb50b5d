"""The record in one gateway's data folder."""
