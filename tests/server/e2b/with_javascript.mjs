// E2B's JavaScript SDK, unmodified, against the gateway that the three variables name.

import assert from 'node:assert/strict'
import { Sandbox } from '@e2b/code-interpreter'

// Without these, the SDK would call E2B's own hosts.
assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/)
assert.equal(process.env.E2B_SANDBOX_URL, process.env.E2B_API_URL)

const metadata = { 'chat é': 'js&b=%41 c+' }
const sandbox = await Sandbox.create({ metadata, envs: { MODE: 'shared' }, timeoutMs: 600_000 })
const { files } = sandbox
const value = async (code, options) => (await sandbox.runCode(code, options)).text

await files.write('/home/user/a.csv', 'n\n40\n2\n')
await files.write('/tmp/stream', new Blob(['é']).stream())
await files.write([{ path: 'in/"一月".txt', data: 'b' }, { path: 'in/empty', data: '' }])
assert.equal(await value(`open('/tmp/stream').read() + open('in/"一月".txt').read()`), "'éb'")

const shown = await sandbox.runCode(`import pandas as pd, matplotlib.pyplot as plt
df = pd.read_csv('/home/user/a.csv'); print('€' * 10000); df.plot(); plt.savefig('c.png'); plt.show()
df`)
assert.equal(shown.logs.stdout.join(''), `${'€'.repeat(10000)}\n`)
assert.equal(Buffer.from(shown.results[0].png, 'base64').toString('latin1', 1, 4), 'PNG')
assert.deepEqual(shown.results[1].data, { n: [40, 2] })
assert.equal(shown.executionCount, 2)
assert.equal((await sandbox.runCode('1 / 0')).error.name, 'ZeroDivisionError')
const variables = "import os; os.environ['MODE'] + os.environ['ONCE']"
assert.equal(await value(variables, { envs: { ONCE: '!' } }), "'shared!'")

assert.equal((await files.read('c.png', { format: 'bytes' }))[1], 'P'.charCodeAt(0))
assert.equal(await files.read('in/empty'), '')
const entries = (await files.list('/home/user')).map((entry) => `${entry.type} ${entry.name}`)
assert.deepEqual(entries, ['file a.csv', 'file c.png', 'dir in'])
assert.deepEqual([await files.exists('a.csv'), await files.exists('b.csv')], [true, false])
await assert.rejects(files.read('b.csv'), { name: 'FileNotFoundError' })

const heard = []
const options = { timeoutMs: 3000, onStdout: (message) => heard.push(message.line) }
await assert.rejects(value('import time; print(1); time.sleep(600)', options), { name: 'TimeoutError' })
assert.deepEqual(heard, ['1\n'])

await assert.rejects(sandbox.commands.run('ls'), /does not support shell commands/)
await assert.rejects(value('1', { language: 'js' }), /does not support the language 'js'/)
await assert.rejects(sandbox.createCodeContext(), /does not support code contexts/)
await assert.rejects(files.remove('a.csv'), /does not support removing/)
await assert.rejects(sandbox.pause(), /does not support .*pause/)
await assert.rejects(files.write('/etc/x', 'x'), /not a file in one of/)
await assert.rejects(Sandbox.create({ apiKey: 'wrong' }), { name: 'AuthenticationError' })

const query = { metadata, state: ['paused', 'running'], startedAfter: new Date(0) }
const [listed, ...others] = await Sandbox.list({ query }).nextItems()
assert.deepEqual([listed.sandboxId, listed.metadata, others], [sandbox.sandboxId, metadata, []])
const again = await Sandbox.connect(listed.sandboxId)
assert.equal((await again.runCode('len(df)', { timeoutMs: 30_000 })).text, '2')
await again.setTimeout(9_000_000)
assert.ok((await again.getInfo()).endAt - Date.now() > 8_000_000)

assert.deepEqual([await again.isRunning(), await again.kill()], [true, true])
assert.equal(await sandbox.isRunning(), false)
await assert.rejects(value('1'), { name: 'TimeoutError' })
await assert.rejects(Sandbox.connect(listed.sandboxId), { name: 'SandboxNotFoundError' })

// After a refusal the SDK leaves a timer of 60 s, which would keep the process alive.
process.exit(0)
