"""Measures are exact, also where DuckDB by itself would overflow or compute with floats."""

import random
from decimal import Decimal
from fractions import Fraction

import pytest

PAY = """
sources:
  pay: {files: p_*, mode: append, key: n, columns: {n: integer, a: "decimal(18,2)", rate: "decimal(18,8)", k: integer}}
facts:
  pay: {source: pay, measures: [a, k]}
"""
FORMULAS = {
    "a / rate": lambda a, rate, k: a / rate,
    "a * rate": lambda a, rate, k: a * rate,
    "a / rate + a / rate - 3 / rate": lambda a, rate, k: (2 * a - 3) / rate,
    "-a / k": lambda a, rate, k: -a / k,
    "a / 3 * 1.5 + k / 8": lambda a, rate, k: a / 2 + k / 8,
    "coalesce(a / nullif(k - 2, 0), 7)": lambda a, rate, k: a / (k - 2) if k != 2 else 7,
    "CASE WHEN k > 2 THEN a / rate ELSE a END": lambda a, rate, k: a / rate if k > 2 else a,
    "round(a / k, 3)": lambda a, rate, k: Fraction(rounded(a / k, 3)),
}


def rounded(number, places=2):
    units = int(abs(number) * 10**places + Fraction(1, 2))
    return Decimal(units if number >= 0 else -units).scaleb(-places)


@pytest.mark.smoke
def test_a_measure_is_rounded_from_its_exact_value(folder):
    draw = random.Random(1)
    rows = [("1.15", "2", 2), ("-1.13", "2", 2), ("90071992547409.93", "1", 1), ("5000000", "25.1", 4)]
    rows += [
        (f"{draw.randint(-9999, 9999) / 100}", draw.choice(["2", "0.4", "24.12345678"]), k % 8 + 1) for k in range(60)
    ]
    folder.model(PAY)
    measures = (f'm{n}: {{from: "{text}", type: "decimal(20,2)"}}' for n, text in enumerate(FORMULAS))
    folder.amend(f"facts: {{pay: {{measures: {{{', '.join(measures)}}}}}}}")
    lines = (f"{n},{a},{rate},{k}\n" for n, (a, rate, k) in enumerate(rows))
    folder.load({"p_2026-01-01.csv": "n,a,rate,k\n" + "".join(lines)})
    stored = list(folder.warehouse.query("SELECT * FROM mart.fact_pay ORDER BY n"))
    for n, (text, formula) in enumerate(FORMULAS.items()):
        assert [row[f"m{n}"] for row in stored] == [rounded(formula(*map(Fraction, row))) for row in rows], text


def test_quotients_of_totals_are_exact_and_others_stay_floats(folder):
    folder.model(PAY)
    folder.amend("""
        facts:
          pay:
            lookups: {same: {source: pay, by: k, to: k}}
            measures: {a: a, half: a / 2, cents: {from: (a + 0.14) / 2 * 100, type: integer},
                       mean: "round(sum(same.a) / count(same.n), 2)"}
        aggregates: {all: {fact: pay, measures: {mean: "CAST(sum(a) / count(*) AS DECIMAL(9,2))"}}}""")
    folder.load({"p_2026-01-01.csv": "n,a,rate,k\n1,1.00,1,1\n2,0.15,1,1\n"})
    assert folder.rows("SELECT half, cents, mean FROM mart.fact_pay") == ["0.075 15 0.58", "0.5 57 0.58"]
    assert folder.rows("SELECT mean FROM mart.agg_all") == ["0.58"]


def test_a_measure_that_divides_by_zero_is_a_warning(folder):
    folder.model(PAY)
    folder.amend("facts: {pay: {measures: {each: a / k, safe: 'a / nullif(k, 0)'}}}")
    (warning,) = folder.load({"p_2026-01-01.csv": "n,a,rate,k\n1,5,1,2\n2,5,1,0\n3,0,1,0\n"}).warnings
    assert "mart.fact_pay: each is infinite or not a number in 2 rows" in warning
