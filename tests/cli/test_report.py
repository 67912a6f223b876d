"""The HTML report, in a real browser."""

import shutil

import pytest
from made_up import store, trial

webdriver = pytest.importorskip("selenium.webdriver")

MARKUP = "</script><img src=x onerror=document.title='ran'><!-- {data} & \u2028名"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    # Root cannot use the sandbox. No name resolves, so the browser reaches no network.
    for flag in ["headless", "no-sandbox", "disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


class Page:
    def __init__(self, browser, convtune, layers):
        self.browser = browser
        store(convtune, convtune.db, layers, workload=MARKUP)
        convtune("report", "--output", "report.html")
        self.emulate(width=1300)
        browser.get((convtune.folder / "report.html").as_uri())

    def emulate(self, width, scheme="light"):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def value(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll('{selector}')].map(node => node.textContent)")

    def names(self):
        return self.texts("#layers td:first-child")

    def problems(self):
        return self.browser.get_log("browser")


@pytest.fixture
def page(browser, convtune):
    stem = [
        trial("direct", 2.0, {"rows": 4, "threads": 64}, registers=40, shared_bytes=2048, occupancy=0.5),
        trial("direct", 3.0, {"rows": 2, "threads": 64}),
        trial("cudnn", 16.0),
        trial("mine", None, status="wrong", plan_hash=None, detail=MARKUP),
    ]
    layers = [
        ("stem", 3, "conv c=3 in=8x8 k=4", stem),
        (MARKUP, 1, "deconv c=4 in=8x8 k=4", [trial("direct", 8.0), trial("cudnn", 16.0)]),
        ("later", 1, "conv c=5 in=8x8 k=4", []),
    ]
    page = Page(browser, convtune, layers)
    yield page
    assert page.problems() == []


def test_totals_and_charts(page):
    assert page.texts("#totals strong") == ["14.00 µs", "4.57×", "4.00×", "2 of 2", "4.00×"]  # noqa: RUF001
    assert "1 more without a winner" in page.find("#totals").text
    assert len(page.texts("#roofline circle")) == 2
    assert page.texts("#map .label") == ["cudnn", "direct"]
    assert page.value("performance.getEntriesByType('resource').length") == 0


def test_sorting_filtering_and_names_that_stay_text(page):
    assert page.names() == ["stem", MARKUP, "later"]
    for _ in range(2):
        page.find("#layers th:nth-child(3) button").click()
    assert page.names() == [MARKUP, "stem", "later"]
    page.find("#filter").send_keys("DECONV")
    assert page.names() == [MARKUP]
    assert page.texts("#totals strong")[0] == "8.00 µs"
    assert page.value("[document.title, document.images.length]") == ["convtune report", 0]


def test_a_layer_shows_its_candidates(page):
    page.find("#layers td button").click()
    best = ["direct", "winner", "2.00 µs", "1.0%", "40", "2 KiB", "50%"]
    assert page.texts("#candidates tr:first-child td")[: len(best)] == best
    assert page.texts("#failures pre") == [MARKUP]
    assert page.texts(".effects code") == ["rows"]
    assert page.texts(".effects .number") == ["3.00 µs", "2.00 µs"]


def test_dark_and_narrow(page):
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.value(background)
    page.emulate(width=360, scheme="dark")
    page.browser.refresh()
    assert page.value(background) != light
    assert page.value("document.documentElement.scrollWidth") <= 360
    page.find("#theme").click()
    assert page.value(background) == light


def test_a_thousand_layers(browser, convtune):
    trials = [trial("direct", 2.0), trial("cudnn", 3.0)]
    page = Page(
        browser, convtune, [(f"layer{c}", 1, f"conv c={c} in=8x8 k=4", trials) for c in range(1, 1001)]
    )
    assert len(page.names()) == 1000
    page.find("#filter").send_keys("layer1000")
    assert page.names() == ["layer1000"]
    assert page.problems() == []
