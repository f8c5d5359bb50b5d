"""An agent on OpenAI's Responses API. Usage: python agent_openai.py MODEL"""

import json
import sys

import openai

import kernelgateway
from kernelgateway.client import openai_results, openai_tool

TASK = "Find the net amount, chart it by country, and save the duplicated lines as a CSV file."
TURNS = 20

model = sys.argv[1]
api = openai.OpenAI()

with kernelgateway.connect(model=model) as conversation:
    table = conversation.upload("invoices.csv")
    tools = [openai_tool(conversation.tool_description())]
    messages = [{"role": "user", "content": f"{TASK}\n{table.model_dump_json()}"}]

    for _ in range(TURNS):
        reply = api.responses.create(model=model, tools=tools, input=messages)
        messages += reply.output
        calls = [item for item in reply.output if item.type == "function_call"]
        if not calls:
            break
        results = {
            call.call_id: conversation.run(json.loads(call.arguments)["code"]) for call in calls
        }
        messages += openai_results(results)
    else:
        sys.exit(f"No answer after {TURNS} turns.")

    print(reply.output_text)
    for artifact in conversation.artifacts():
        conversation.download(artifact, "out/files")
    conversation.notebook("out/audit.ipynb")
