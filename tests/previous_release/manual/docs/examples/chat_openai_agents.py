"""Two turns with OpenAI Agents. Usage: python chat_openai_agents.py MODEL CHAT_ID USER_ID"""

import asyncio
import os
import sys

from agents import Agent, Runner
from agents.mcp import MCPServerStreamableHttp

import kernelgateway

MCP_URL = "http://127.0.0.1:8889/mcp"
QUESTIONS = ["What is the net amount?", "Chart it by country, and save the figures."]
model, chat_id, user_id = sys.argv[1:]


async def turn(messages):
    headers = {"X-Conversation-Key": chat_id, "X-User": user_id}
    headers["Authorization"] = f"Bearer {os.environ['KERNELGATEWAY_TOKEN']}"
    # By default, a cell would get 5 seconds.
    server = {"url": MCP_URL, "headers": headers}
    async with MCPServerStreamableHttp(server, client_session_timeout_seconds=300) as python:
        return await Runner.run(Agent("analyst", model=model, mcp_servers=[python]), messages)


async def main():
    async with kernelgateway.connect_async(key=chat_id, user=user_id) as conversation:
        await conversation.upload("invoices.csv")
        messages = []
        for question in QUESTIONS:
            result = await turn([*messages, {"role": "user", "content": question}])
            messages = result.to_input_list()
            print(result.final_output)
        for artifact in await conversation.artifacts():
            await conversation.download(artifact, "out/files")


asyncio.run(main())
