"""The pytest fixtures `ptx_snapshot` and `kaio_device`.

pytest loads this plugin in every project that has kaio installed. To keep that quick, the rest of
kaio is imported only when a fixture is used.
"""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

import kaio

if TYPE_CHECKING:
    from kaio.runtime import Device


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kaio").addoption(
        "--kaio-device",
        action="append",
        metavar="DEVICE",
        help="run the tests that use kaio_device here, as in cuda:0 or sim:sm_80, and fail if it "
        "is missing. It may be repeated. The default is the simulator and each GPU present.",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "kaio_device" in metafunc.fixturenames and not _chooses_its_devices(metafunc):
        names = metafunc.config.getoption("--kaio-device")
        names = names or ["sim", *(f"cuda:{ordinal}" for ordinal in range(kaio.Device.count()))]
        metafunc.parametrize("kaio_device", [*dict.fromkeys(names)], indirect=True)


def _chooses_its_devices(metafunc: pytest.Metafunc) -> bool:
    """Whether the test parametrises the fixture itself, or the project overrides it with params."""
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs.get("argnames", ())
        if "kaio_device" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    definitions = getattr(metafunc, "_arg2fixturedefs", {}).get("kaio_device", ())
    return any(definition.params is not None for definition in definitions)


@pytest.fixture
def kaio_device(request: pytest.FixtureRequest) -> Iterator["Device"]:
    """The simulator and each GPU in turn. It is the default device during the test."""
    if not hasattr(request, "param"):
        pytest.fail(
            "kaio_device must be a parameter of the test or of one of its fixtures, since it "
            "repeats the test for each device",
            pytrace=False,
        )
    try:
        device = kaio.Device(request.param)
    except kaio.DeviceNotFoundError as error:
        raise pytest.fail.Exception(f"kaio_device: {error}", pytrace=False) from None
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KAIO_DEVICE", str(device))
        yield device
    device.synchronize()  # so that an asynchronous fault fails the test that caused it


@pytest.fixture
def ptx_snapshot(request: pytest.FixtureRequest) -> Any:
    """Equal to the PTX in this test's .ptx file, which `--snapshot-update` writes."""
    if not hasattr(request.config.option, "update_snapshots"):
        pytest.fail('ptx_snapshot needs the syrupy plugin: pip install "syrupy>=5"', pytrace=False)
    from kaio.tools._snapshots import PtxFile

    return request.getfixturevalue("snapshot").use_extension(PtxFile)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """pytest cuts an assertion's explanation to a few lines, so add the whole diff."""
    report = (yield).get_result()
    snapshot = (getattr(item, "funcargs", None) or {}).get("ptx_snapshot")
    if snapshot is None or not report.failed or "output truncated" not in report.longreprtext:
        return
    for result in getattr(snapshot, "executions", {}).values():
        old, new = result.recalled_data, result.asserted_data
        if not result.success and isinstance(old, str) and isinstance(new, str):
            from kaio.tools._snapshots import diff

            report.sections.append(
                (f"Diff of {result.snapshot_name}.ptx", "\n".join(diff(old, new)))
            )
