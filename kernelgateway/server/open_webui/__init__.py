"""Open WebUI's protocol for a terminal server, as a front end on conversations. It has no shell.

Open WebUI holds one token, and names the user and the chat in each request. One user's chat is one
conversation. The model's tools are whatever /openapi.json lists.
"""
