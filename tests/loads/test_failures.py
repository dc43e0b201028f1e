"""An engine's error names the table and the column that it was computing."""

import pytest
from support.folder import customers, sales

from starvault import StarvaultError

NUMBER = "CAST(name AS BIGINT)"
LOOKUP = "lookups: {s: {source: sales, by: id, to: id}}"


@pytest.mark.parametrize(
    ("model", "place"),
    [
        (f"dimensions: {{customer: {{attributes: {{n: {NUMBER}}}}}}}", "mart.dim_customer: the column n "),
        (f"dimensions: {{customer: {{where: {NUMBER} > 0}}}}", "mart.dim_customer: `where` "),
        (
            f"dimensions: {{customer: {{{LOOKUP}, attributes: {{a: count(s.id), b: sum(1 // (s.sale_id - 1))}}}}}}",
            "mart.dim_customer: the column b ",
        ),
        ("facts: {sale: {measures: {a: amount, b: 1 // (sale_id - 1)}}}", "mart.fact_sale: the column b "),
        (
            "aggregates: {all: {fact: sale, measures: {a: count(*), b: sum(1 // (sale_id - 1))}}}",
            "mart.agg_all: the column b ",
        ),
        (f"vault: {{hubs: {{h: {{key: k, from: {{customers: {NUMBER}}}}}}}}}", "vault.hub_h: the column k "),
    ],
)
def test_an_error_names_its_place_and_publishes_nothing(folder, model, place):
    folder.amend(model)
    files = {"customers_2026-01-01.csv": customers("1,Ann,Oslo"), "sales_2026-01-01.csv": sales("1,1,2026-01-01,5")}
    with pytest.raises(StarvaultError, match=place):
        folder.load(files)
    assert folder.files("landing") == sorted(files)
    assert folder.rows("SELECT status FROM audit.runs") == ["failed"]
