"""The MCP server: the SDK's conversation as tools, over stdio or streamable HTTP."""
