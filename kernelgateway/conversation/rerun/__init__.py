"""The one loop that runs recorded cells again, and compares them with their originals."""
