"""The API of E2B's code-interpreter SDKs, as a front end on conversations.

What E2B calls a sandbox is a conversation here, and has the same id.
"""
