"""An agent on Anthropic's Messages API. Usage: python agent_anthropic.py MODEL"""

import sys

import anthropic

import kernelgateway
from kernelgateway.client import anthropic_results, anthropic_tool

TASK = "Find the net amount, chart it by country, and save the duplicated lines as a CSV file."
TURNS = 20

model = sys.argv[1]
api = anthropic.Anthropic()

with kernelgateway.connect(model=model) as conversation:
    table = conversation.upload("invoices.csv")
    tools = [anthropic_tool(conversation.tool_description())]
    messages = [{"role": "user", "content": f"{TASK}\n{table.model_dump_json()}"}]

    for _ in range(TURNS):
        reply = api.messages.create(model=model, max_tokens=8192, tools=tools, messages=messages)
        messages.append({"role": "assistant", "content": reply.content})
        if reply.stop_reason != "tool_use":
            break
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = {call.id: conversation.run(call.input["code"]) for call in calls}
        messages += anthropic_results(results)
    else:
        sys.exit(f"No answer after {TURNS} turns.")

    print("".join(block.text for block in reply.content if block.type == "text"))
    for artifact in conversation.artifacts():
        conversation.download(artifact, "out/files")
    conversation.notebook("out/audit.ipynb")
