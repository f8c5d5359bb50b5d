from kernelgateway.gateway.gateway import open_gateway
from tests.talks import CALLER, Talk, settings_for

# A process that writes to a file in /outputs whenever the sandbox runs.
START = """
import os, time
log = open('log.txt', 'w', buffering=1)
if not (child := os.fork()):
    while True:
        print('alive', file=log)
        time.sleep(0.001)
log.close()
"""
WAIT_FOR_MORE = """
size = os.path.getsize('log.txt')
while os.path.getsize('log.txt') == size: time.sleep(0.001)
os.waitpid(child, os.WNOHANG)
"""


async def test_a_completion_leaves_a_cells_background_process_alive(tmp_path):
    settings = settings_for("local", tmp_path, {"default": {"allow_processes": True}})
    async with open_gateway(settings) as gateway, await Talk.start(gateway) as talk:
        await talk.ok(START)
        for kind in ("complete", "inspect"):
            assert await talk.conversation.inspect(CALLER, kind, "child", 5) == ("denied", {})
        result = await talk.run(WAIT_FOR_MORE, timeout=20)
        assert (result.value, result.variables) == ("(0, 0)", "kept")

        await talk.ok("os.kill(child, 9); os.waitpid(child, 0)")
        status, reply = await talk.conversation.inspect(CALLER, "complete", "chil", 4)
        assert (status, reply["matches"]) == ("ok", ["child"])
