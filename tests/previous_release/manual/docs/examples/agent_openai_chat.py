"""An agent on OpenAI's Chat Completions API. Usage: python agent_openai_chat.py MODEL"""

import json
import sys

import openai

import kernelgateway
from kernelgateway.client import openai_chat_results, openai_chat_tool

TASK = "Find the net amount, chart it by country, and save the duplicated lines as a CSV file."
TURNS = 20

model = sys.argv[1]
api = openai.OpenAI()

with kernelgateway.connect(model=model) as conversation:
    table = conversation.upload("invoices.csv")
    tools = [openai_chat_tool(conversation.tool_description())]
    messages = [{"role": "user", "content": f"{TASK}\n{table.model_dump_json()}"}]

    for _ in range(TURNS):
        completion = api.chat.completions.create(model=model, tools=tools, messages=messages)
        reply = completion.choices[0].message
        messages.append(reply)
        if not reply.tool_calls:
            break
        results = {
            call.id: conversation.run(json.loads(call.function.arguments)["code"])
            for call in reply.tool_calls
        }
        messages += openai_chat_results(results)
    else:
        sys.exit(f"No answer after {TURNS} turns.")

    print(reply.content)
    for artifact in conversation.artifacts():
        conversation.download(artifact, "out/files")
    conversation.notebook("out/audit.ipynb")
