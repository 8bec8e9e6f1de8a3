"""Remote engines and outages, through a relay on loopback in front of the real engine."""

import asyncio
import contextlib
import ssl

import pytest
import trustme

from tests.support.parts import is_podman, need_backend
from tests.support.server import free_port
from toolbay.backends.docker.backend import DockerBackend
from toolbay.backends.docker.endpoint import find_endpoint
from toolbay.backends.errors import BackendUnavailable
from toolbay.schemas.settings.backends import DockerSettings

pytestmark = pytest.mark.anyio


class Relay:
    """`fault` takes the start of a request. It returns None to pass it on, or else the whole response."""

    def __init__(self):
        self.fault = lambda request: None
        self.host = None
        self._writers = []
        self._tasks = []

    @contextlib.asynccontextmanager
    async def serving(self, tls=None):
        need_backend("docker")
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls)
        self.host = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield self
        finally:
            server.close()
            self.cut()
            await asyncio.gather(*self._tasks)

    def cut(self):
        while self._writers:
            self._writers.pop().close()

    async def _serve(self, reader, writer):
        self._tasks.append(asyncio.current_task())
        engine_reader, engine_writer = await asyncio.open_unix_connection(
            find_endpoint(DockerSettings()).socket_path
        )
        self._writers += [writer, engine_writer]
        await asyncio.gather(self._copy(reader, engine_writer, writer), self._copy(engine_reader, writer))

    async def _copy(self, source, sink, back=None):
        with contextlib.closing(sink), contextlib.suppress(OSError, RuntimeError):
            while data := await source.read(1 << 16):
                if back and (response := self.fault(data)) is not None:
                    back.write(response)
                else:
                    sink.write(data)
                    await sink.drain()


def error(status, message):
    body = b'{"message": "%b"}\n' % message
    return b"HTTP/1.1 %d Error\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


@pytest.fixture
def certificates(tmp_path):
    """A server's context that demands a client certificate, and the client's directory."""
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    client = authority.issue_cert("client.example.com")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    client.private_key_pem.write_to_path(tmp_path / "key.pem")
    return context, tmp_path


@pytest.mark.parametrize("host", ["unix://{directory}/none.sock", "tcp://127.0.0.1:{port}"])
async def test_a_check_with_no_engine_names_where_it_looked(tmp_path, host):
    host = host.format(directory=tmp_path, port=free_port())
    backend = DockerBackend("absent", DockerSettings(host=host))
    with pytest.raises(
        BackendUnavailable, match=f"No Docker engine answers at {host}: (No such|Connection ref)"
    ):
        await backend.check()
    await backend.close()


@pytest.mark.e2e
async def test_a_remote_engine_works_over_tls_whatever_the_proxy_variables_say(
    drive, certificates, monkeypatch
):
    context, directory = certificates
    async with Relay().serving(context) as relay:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(directory / "cert.pem"))
        async with drive("docker", host=relay.host, tls_dir=directory) as driver:
            agent = await driver.start()
            assert (await agent.call("write", path="big", content="x" * 3_000_000))["error"] is None
            assert await agent.sh("wc -c < big") == "3000000"


@pytest.mark.e2e
async def test_an_engine_with_an_untrusted_certificate_is_refused(certificates):
    context, directory = certificates
    trustme.CA().cert_pem.write_to_path(directory / "ca.pem")
    async with Relay().serving(context) as relay:
        backend = DockerBackend("wary", DockerSettings(host=relay.host, tls_dir=directory))
        with pytest.raises(BackendUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
            await backend.check()
        await backend.close()


@pytest.mark.e2e
async def test_a_failing_engine_is_never_taken_for_a_missing_sandbox(drive):
    async with Relay().serving() as relay, drive("docker", host=relay.host) as driver:
        backend, first, spec = driver.backend, await driver.start(), await driver.spec()
        relay.cut()
        for fault in (lambda _: error(500, b"no such container"), lambda _: relay.cut() or b""):
            relay.fault = fault
            for operation in (backend.connect, backend.stop, backend.remove, backend.find_image):
                with pytest.raises(BackendUnavailable):
                    await operation(first.sandbox)
            for operation in (backend.check, backend.list_sandboxes, lambda: backend.create("new", spec)):
                with pytest.raises(BackendUnavailable):
                    await operation()

        relay.fault = lambda request: error(404, b"network not found") if b"/start " in request else None
        with pytest.raises(BackendUnavailable, match="network not found"):
            await backend.connect(first.sandbox)

        relay.fault = lambda _: None
        assert ((await driver.connect(first.sandbox)).channel.boot_id == first.channel.boot_id) != is_podman()


@pytest.mark.e2e
async def test_stalled_pulls_hold_up_no_create_or_remove(drive):
    async with Relay().serving() as relay, drive("docker", host=relay.host) as driver:
        relay.fault = lambda request: b"" if b"/images/create" in request else None
        name = f"127.0.0.1:{free_port()}/slow"
        pulls = [asyncio.create_task(driver.backend.pull_image(name)) for _ in range(40)]
        await driver.backend.remove(await driver.create())
        assert not any(pull.done() for pull in pulls)
        for pull in pulls:
            pull.cancel()


@pytest.mark.e2e
async def test_a_cancelled_create_is_over_before_a_remove_can_follow_it(drive):
    async with Relay().serving() as relay, drive("docker", host=relay.host) as driver:
        await driver.backend.remove(await driver.create())
        spec = await driver.spec()
        creating = asyncio.create_task(driver.backend.create("late", spec))

        def cancel_when_sent(request):
            if b"/containers/create" in request:
                creating.cancel()

        relay.fault = cancel_when_sent
        with pytest.raises(asyncio.CancelledError):
            await creating
        assert list(await driver.backend.list_sandboxes()) == ["late"]
        await driver.backend.remove("late")
        assert driver.containers() == []


@pytest.mark.e2e
async def test_an_unknown_runtime_stops_the_start_and_lists_the_known_ones(drive):
    with pytest.raises(BackendUnavailable, match=r"'nonesuch'.*runc"):
        async with drive("docker", runtime="nonesuch"):
            pass
