"""A chat of two turns with pydantic-ai. Usage: python chat_pydantic_ai.py MODEL CHAT_ID USER_ID"""

import asyncio
import os
import sys

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

import kernelgateway

MCP_URL = "http://127.0.0.1:8889/mcp"
QUESTIONS = ["What is the net amount?", "Chart it by country, and save the figures."]
model, chat_id, user_id = sys.argv[1:]


async def turn(question, messages):
    headers = {"X-Conversation-Key": chat_id, "X-User": user_id}
    headers["Authorization"] = f"Bearer {os.environ['KERNELGATEWAY_TOKEN']}"
    # By default, the second failing cell in a row would end the run.
    python = MCPToolset(MCP_URL, headers=headers, tool_error_behavior="failed")
    agent = Agent(f"openai-responses:{model}", toolsets=[python])
    return await agent.run(question, message_history=messages)


async def main():
    async with kernelgateway.connect_async(key=chat_id, user=user_id) as conversation:
        await conversation.upload("invoices.csv")
        messages = []
        for question in QUESTIONS:
            result = await turn(question, messages)
            messages = result.all_messages()
            print(result.output)
        for artifact in await conversation.artifacts():
            await conversation.download(artifact, "out/files")


asyncio.run(main())
