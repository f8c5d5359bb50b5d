"""What becomes of a conversation's variables, and how they come back."""
