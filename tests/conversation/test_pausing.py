from kernelgateway.outputs.collector import Collector
from kernelgateway.relay.kernel import Request
from kernelgateway.settings import Profile


async def test_the_supervisor_knows_the_end_of_a_good_cell_without_being_told(talk):
    """It goes by the last bytes that the kernel sends, so this ties the two together."""
    supervisor = talk.supervisor
    request = Request("execute_request", {"code": "print(1)"}, 60, Collector(Profile()))
    supervisor.resume(request.output)
    supervisor.kernel.send(request)
    assert await supervisor.link.until(lambda: supervisor._paused and request.done, 60)
    await supervisor.pause()
    await supervisor.kernel.finish()
