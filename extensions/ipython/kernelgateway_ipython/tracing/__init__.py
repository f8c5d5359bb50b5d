"""What a cell read and changed. The record keeps it as the sandbox's own report.

`bytecode` finds the names that a statement uses, `contents` notices changes inside values, `files`
notes opens, and `tracer` follows a running cell with all three.
"""
