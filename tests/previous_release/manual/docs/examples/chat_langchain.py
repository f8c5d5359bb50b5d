"""A chat of two turns with LangChain. Usage: python chat_langchain.py MODEL CHAT_ID USER_ID"""

import asyncio
import os
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI

import kernelgateway

MCP_URL = "http://127.0.0.1:8889/mcp"
QUESTIONS = ["What is the net amount?", "Chart it by country, and save the figures."]
model, chat_id, user_id = sys.argv[1:]


async def turn(messages):
    headers = {"X-Conversation-Key": chat_id, "X-User": user_id}
    headers["Authorization"] = f"Bearer {os.environ['KERNELGATEWAY_TOKEN']}"
    server = {"transport": "streamable_http", "url": MCP_URL, "headers": headers}
    tools = await MultiServerMCPClient({"python": server}).get_tools()
    agent = create_agent(ChatOpenAI(model=model, use_responses_api=True), tools)
    return (await agent.ainvoke({"messages": messages}))["messages"]


async def main():
    async with kernelgateway.connect_async(key=chat_id, user=user_id) as conversation:
        await conversation.upload("invoices.csv")
        messages = []
        for question in QUESTIONS:
            messages = await turn([*messages, {"role": "user", "content": question}])
            print(messages[-1].text)
        for artifact in await conversation.artifacts():
            await conversation.download(artifact, "out/files")


asyncio.run(main())
