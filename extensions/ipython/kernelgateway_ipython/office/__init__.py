"""The workbooks, documents and decks that a cell delivers: their formulas and their pages."""
