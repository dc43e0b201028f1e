"""A shop that has every kind of table, and text that would do harm as markup or as a formula."""

import shutil

import pytest
from support.programs import need

from starvault import Warehouse

MODEL = """
description: "<script>alert(1)</script> {{ shop }}"
sources:
  customers:
    description: "=HYPERLINK(1)"
    files: customers_*.csv
    mode: snapshot
    key: id
    columns:
      id: text
      name: {type: text, description: "<r><t>bold</t></r>"}
      city: {type: text, header: Town, description: "<img src=x onerror=alert(1)>"}
  owners: {files: owners_*.csv, mode: snapshot, key: [a, b], columns: {a: text, b: text}}
  sales:
    files: sales_*.csv
    mode: append
    key: id
    max_rejects: 1
    columns: {id: integer, customer: text, at: timestamp, amount: "decimal(30,10)", ratio: float, note: text}
vault:
  hubs: {customer: {key: id, from: {customers: id}}}
  links: {knows: {source: owners, hubs: {one: {hub: customer, by: a}, other: {hub: customer, by: b}}}}
  satellites:
    crm: {hub: customer, source: customers}
    known: {link: knows, source: owners}
  rules: {clean: {satellite: crm, columns: {name: trim(name)}, tests: {named: name IS NOT NULL}, virtual: true}}
  same_as: {customer: {satellite: crm, match: name}}
dimensions:
  customer:
    hub: customer
    attributes: {name: upper(clean.name), city: {from: crm.city, scd: 6}}
facts:
  sale:
    description: "+1 {% raw %}"
    source: sales
    at: at
    dimensions: {customer: customer, day: {dimension: date, by: at}}
    measures: [amount, ratio]
    attributes: {note: null, "=sum": note}
bridges:
  circle: {source: owners, dimensions: {one: {dimension: customer, by: a}, other: {dimension: customer, by: b}}}
aggregates:
  by_city: {fact: sale, by: [customer.city], measures: {sales: count(*)}}
views:
  refunds: SELECT * FROM mart.fact_sale WHERE amount < 0
checks:
  sales: {source: SELECT 100, target: SELECT 98, warn: 0.01, error: 0.05}
"""
DAYS = [
    {
        "customers_2026-01-01.csv": "id,name,Town\nC1,Ana,Oslo\nC2,Ben,Rome\n",
        "owners_2026-01-01.csv": "a,b\nC1,C2\n",
        "sales_2026-01-01.csv": "id,customer,at,amount,ratio,note\n"
        "1,C1,2026-01-01 10:00:00.123456,-12345678901234567890.0123456789,-0.30000000000000004,=1+1\n"
        '2,C2,2026-01-01 11:00:00,5,1e300,"-two\nlines, ""quoted"""\n',
    },
    {
        "customers_2026-01-02.csv": "id,name,Town\nC1,Ana,<b>Bergen</b>\n",
        "sales_2026-01-02.csv": "id,customer,at,amount,ratio,note\n"
        "3,<i>C9</i>,2026-01-02 10:00:00,7,,'@home\n"
        "4,C1,2026-01-02 11:00:00,<u>eight</u>,,\n"
        "5,C1,2026-01-02 12:00:00,9,,\n",
    },
]


def open_shop(folder, address=None, days=DAYS):
    (folder / "landing").mkdir(parents=True)
    (folder / "starvault.yml").write_text(MODEL)
    warehouse = Warehouse(folder, address=address)
    for files in days:
        for name, text in files.items():
            (folder / "landing" / name).write_text(text)
        warehouse.load()
    return warehouse


@pytest.fixture
def empty_shop(tmp_path):
    return open_shop(tmp_path / "shop", days=[])


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return open_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def shop_docs(shop, tmp_path_factory):
    return shop.docs(tmp_path_factory.mktemp("docs"))


@pytest.fixture
def own_shop(shop, tmp_path):
    return Warehouse(shutil.copytree(shop.model_file.parent, tmp_path / "shop"))


@pytest.fixture(scope="session")
def shops():
    return {}


@pytest.fixture
def any_shop(engine_name, fresh, shops, request, tmp_path_factory):
    """The shop on each engine, loaded once."""
    if engine_name == "duckdb":
        return request.getfixturevalue("shop")
    if engine_name not in shops:
        shops[engine_name] = open_shop(tmp_path_factory.mktemp("shop"), fresh())
    return shops[engine_name]


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    program = need("chromium", "chromium-browser", "google-chrome")
    quiet = "gpu quic background-networking component-update sync".split()  # noqa: SIM905
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=program, args=["--no-first-run", *(f"--disable-{what}" for what in quiet)]
        )
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a page. At the end, no page may have asked for anything but itself, or logged an error."""
    context, opened, requests, errors = browser.new_context(offline=True), set(), set(), []
    context.on("request", lambda request: requests.add(request.url))
    context.on("console", lambda message: errors.append(message.text))

    def open_page(path, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        opened.add(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert (requests, errors) == (opened, [])
