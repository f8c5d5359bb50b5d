"""A kernel's variables and files as one stream of bytes, written and read only inside a sandbox.

The stream is a header, the files of /tmp, and then one pickle for each name. The pickles share a
memo, so what two variables shared is still shared when they are loaded.

Saved states refer by name to each function under a "Loading" comment in this package. Keep the
module, the name and the arguments of those functions.
"""
