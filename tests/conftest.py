"""A test that takes `host` runs on both. `pytest --host=xdsl` moves all others to xDSL too."""

import pytest

HOSTS = ("mlir", "xdsl")


def pytest_addoption(parser):
    parser.addoption("--host", choices=HOSTS, help="where `support.bufferized` does its work")
    parser.addoption("--no-skips", action="store_true", help="a test that skips fails")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


def pytest_configure(config):
    if config.getoption("--host"):
        import support

        support.HOST = config.getoption("--host")


@pytest.fixture(params=HOSTS)
def host(request, monkeypatch):
    monkeypatch.setattr("support.HOST", request.param)
    return request.param
