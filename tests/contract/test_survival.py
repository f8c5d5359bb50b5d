from kernelgateway.events import SandboxEnded
from kernelgateway.gateway.gateway import open_gateway
from tests.talks import CALLER, Talk, engine, eventually, settings_for

READ_BOTH = "open('/inputs/in.txt').read(), open('deep/out.txt').read(), 'x' in globals()"


async def furnish(talk):
    await talk.upload("in.txt", b"in")
    await talk.ok("import os; x = 1; os.mkdir('deep'); open('deep/out.txt', 'w').write('out')")


async def assert_files_are_back(talk, told):
    result = await talk.ok(READ_BOTH)
    assert (result.value, result.variables) == (f"('in', 'out', {told == 'restored'})", told)
    assert result.artifacts == []
    assert (await talk.ok("1")).variables == "kept"


def destroy(backend, sandbox):
    if backend in ("local", "gvisor"):
        sandbox.kill()
    elif backend == "kubernetes":  # deletion and eviction have tests of their own
        sandbox.reader.feed_eof()
    else:
        with engine() as client:
            client.api.kill(f"kernelgateway-{sandbox.id}")


async def test_a_restart(talk):
    await furnish(talk)
    await talk.conversation.restart(CALLER)
    await assert_files_are_back(talk, "lost")


async def test_the_loss_of_the_sandbox_between_cells(backend, talk):
    await furnish(talk)
    destroy(backend, talk.supervisor.sandbox)
    await eventually(lambda: not talk.supervisor.alive)
    await assert_files_are_back(talk, "lost")


async def test_the_loss_of_the_sandbox_during_a_cell(backend, talk):
    await furnish(talk)
    running = await talk.running("open('deep/out.txt', 'w').close(); print('go'); time.sleep(99)")
    destroy(backend, talk.supervisor.sandbox)
    result = await running
    assert (result.status, result.variables, result.stdout) == ("crashed", "lost", "go\n")
    await assert_files_are_back(talk, told="kept")


async def test_an_idle_release(core):
    async with await Talk.start(core, "restless") as talk:
        await furnish(talk)
        await eventually(lambda: talk.supervisor is None)
        await assert_files_are_back(talk, "restored")
        assert (await talk.events(SandboxEnded))[0].reason == "idle"


async def test_a_restart_of_the_gateway(backend, tmp_path):
    settings = settings_for(backend, tmp_path, as_shipped=True)
    async with open_gateway(settings) as gateway:
        talk = await Talk.start(gateway)
        await furnish(talk)
    async with open_gateway(settings) as gateway:
        await assert_files_are_back(await Talk.resume(gateway, talk.conversation.id), "restored")
