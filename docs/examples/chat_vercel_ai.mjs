// A chat of two turns with the Vercel AI SDK. Usage: node chat_vercel_ai.mjs MODEL CHAT_ID USER_ID

import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname } from "node:path";

import { createMCPClient } from "@ai-sdk/mcp";
import { openai } from "@ai-sdk/openai";
import { generateText, isStepCount } from "ai";

const MCP_URL = "http://127.0.0.1:8889/mcp";
const QUESTIONS = ["What is the net amount?", "Chart it by country, and save the figures."];
const [model, chatId, userId] = process.argv.slice(2);

const headers = { Authorization: `Bearer ${process.env.KERNELGATEWAY_TOKEN}`, "X-Conversation-Key": chatId, "X-User": userId };
const rest = (path, method, body) =>
  fetch(`${process.env.KERNELGATEWAY_URL}/v1/conversations${path}`, { method, headers, body }).then(checked);

async function checked(reply) {
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

async function save(path, reply) {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, reply.body);
}

async function turn(messages) {
  const python = await createMCPClient({ transport: { type: "http", url: MCP_URL, headers } });
  try {
    const tools = await python.tools();
    return await generateText({ model: openai(model), tools, messages, stopWhen: isStepCount(20) });
  } finally {
    await python.close();
  }
}

const { id } = await (await rest("", "POST", JSON.stringify({ key: chatId, user: userId }))).json();
await rest(`/${id}/inputs/invoices.csv`, "PUT", await readFile("invoices.csv"));
const messages = [];
for (const question of QUESTIONS) {
  messages.push({ role: "user", content: question });
  const result = await turn(messages);
  messages.push(...result.responseMessages);
  console.log(result.text);
}
for (const { name } of (await (await rest(`/${id}/artifacts`)).json()).artifacts)
  await save(`out/files/${name}`, await rest(`/${id}/artifacts/${encodeURIComponent(name)}`));
