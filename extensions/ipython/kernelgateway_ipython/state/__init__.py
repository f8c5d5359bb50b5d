"""A kernel's variables as one stream of bytes, written and read only inside a sandbox.

The stream is a list of names and then one pickle for each. The pickles share a memo, so what two
variables shared is still shared when they are loaded.
"""
