"""Where the figures in a text came from, judged from the record alone and with no model.

`prose` finds the figures that a person reads, `numbers` those that a cell printed or typed,
`verdicts` compares the two, `documents` finds what a cell types into a document, `finding` serves
a search of many records, and `trace` leads from a figure back to its rows.
"""
