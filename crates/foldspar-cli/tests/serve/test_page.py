"""The page at `/`, in Chromium."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any

import pytest
from selenium import webdriver
from served import Start, eventually, tensor

FLAGS = "headless disable-gpu disable-background-networking disable-component-update disable-dev-shm-usage"


@pytest.fixture(scope="module")
def browser() -> Iterator[Any]:
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("it needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in FLAGS.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


def texts(browser: Any, selector: str) -> list[str]:
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(it => it.textContent)", selector
    )


def figures(browser: Any) -> dict[str, str]:
    return dict(zip(texts(browser, "dt"), texts(browser, "dd"), strict=True))


def run(line: str, **variables: str) -> Any:
    output = subprocess.check_output(["sh", "-c", line], env={"PATH": os.environ["PATH"]} | variables)
    return json.loads(output)["outputs"][0]["data"]


def test_it_shows_inputs_and_live_latency_and_its_curl_lines_work(browser: Any, start: Start) -> None:
    server = start(["double"])
    browser.get(f"http://127.0.0.1:{server.port}/")
    assert texts(browser, "h2") == ["double"] and texts(browser, "td")[:3] == ["x", "FP32", "[-1, 4]"]
    assert figures(browser)["median latency"] == "–"
    assert server.infer("double", tensor())[0] == 200
    eventually(
        lambda: figures(browser)["answered"] == "1" and figures(browser)["median latency"].endswith(" ms")
    )

    browser.execute_cdp_cmd(
        "Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
    )
    browser.find_element("css selector", "button").click()
    eventually(lambda: texts(browser, "button") == ["Copied"])
    assert run(browser.execute_script("return navigator.clipboard.readText()")) == [2] * 8

    server.add("wide", "wide")
    eventually(lambda: texts(browser, "h2") == ["double", "wide"])
    assert run(texts(browser, "pre")[1]) == [100]
    assert browser.get_log("browser") == []
    server.process.kill()
    eventually(lambda: texts(browser, "#trouble") == ["The server does not answer."])


def test_a_name_stays_text(browser: Any, start: Start) -> None:
    server, name = start([]), """<img src=x onerror="document.title='taken'">&amp;' $(false) ?#"""
    server.add("double", name)
    (server.folder / f"{name}2.pt2").write_bytes(b"bad")
    browser.get(f"http://127.0.0.1:{server.port}/")
    eventually(lambda: texts(browser, "h2") == [name, f"{name}2"])
    assert name in texts(browser, ".fault")[0]
    assert texts(browser, "img") == [] and browser.title == "foldspar serve"
    assert run(texts(browser, "pre")[0]) == [2] * 8


def test_it_asks_for_the_token(browser: Any, start: Start) -> None:
    server = start(["double"], "--token=secret")
    browser.get(f"http://127.0.0.1:{server.port}/")
    field = browser.find_element("css selector", "input")
    field.send_keys("secre\n")
    eventually(lambda: texts(browser, "#trouble") == ["That token is wrong."])
    assert texts(browser, "h2") == []
    field.send_keys("t\n")
    eventually(lambda: texts(browser, "h2") == ["double"])
    assert run(texts(browser, "pre")[0], FOLDSPAR_TOKEN="secret") == [2] * 8
