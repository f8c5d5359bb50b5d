"""Running recorded cells again: replay, fork and recovery."""
