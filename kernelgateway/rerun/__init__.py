"""Runs recorded cells again."""
