import pytest

from starvault import StarvaultError

SHOP = """
sources:
  products: {files: products*, mode: snapshot, key: id, columns: {id: integer, title: text, department_id: integer}}
  departments: {files: departments*, mode: snapshot, key: id, columns: {id: integer, name: text}}
dimensions:
  product:
    source: products
    scd: 2
    lookups: {department: {source: departments, by: department_id}}
    attributes: {department_name: department.name}
"""
RULES = """
from pathlib import Path

def label(row):
    with (Path(__file__).parent / "calls.txt").open("a") as calls:
        print(row["id"], file=calls)
    return f"{row['title'].upper()}/{row['department.name']}"
"""


def products(*rows):
    return "\n".join(["id,title,department_id", *rows, ""])


@pytest.fixture
def shop(folder):
    folder.model(SHOP)
    folder.land(
        {
            "products_2026-01-01.csv": products("1,Saw,10", "2,Axe,10", "3,Hat,20"),
            "departments_2026-01-02.csv": "id,name\n10,Tools\n20,Wear\n",
        }
    )
    return folder


def test_a_renamed_department_costs_its_own_products(shop):
    shop.load()
    report = shop.load({"departments_2026-01-05.csv": "id,name\n10,Tools\n20,Clothes\n"})
    assert [(step.inserted, step.updated) for step in report.steps if step.table == "mart.dim_product"] == [(1, 1)]
    assert shop.rows("SELECT department_name, valid_from, valid_to FROM mart.dim_product WHERE id = 3") == [
        "Clothes 2026-01-05 MAX",
        "Wear 2026-01-01 2026-01-05",
    ]


@pytest.mark.smoke
@pytest.mark.slow
def test_a_function_is_called_once_for_each_changed_row(shop):
    (shop.path / "rules.py").write_text(RULES)
    shop.amend("dimensions: {product: {attributes: {label: {python: 'rules:label', type: text}}}}")
    shop.load()
    shop.load({"products_2026-01-03.csv": products("1,Saw,10", "2,Adze,10", "3,Hat,20")})
    assert sorted((shop.path / "calls.txt").read_text().split()) == ["1", "2", "2", "3"]
    assert shop.rows("SELECT label FROM mart.dim_product WHERE id = 2") == ["ADZE/Tools", "AXE/Tools"]
    with pytest.raises(StarvaultError, match=r"rules:label raised AttributeError.* id = 4"):
        shop.load({"products_2026-01-04.csv": products("1,Saw,10", "4,,10")})


def test_an_edited_function_waits_for_migrate_but_a_comment_does_not(shop):
    (shop.path / "rules.py").write_text(RULES)
    shop.amend("dimensions: {product: {attributes: {label: {python: 'rules:label', type: text, scd: 1}}}}")
    shop.load()
    (shop.path / "rules.py").write_text(RULES.replace("(row):", "(row):  # for lists"))
    assert shop.command("load").exit_code == 0
    (shop.path / "rules.py").write_text(RULES.replace("upper", "lower"))
    assert shop.command("load").exit_code == 2
    shop.warehouse.migrate()
    assert shop.rows("SELECT label FROM mart.dim_product WHERE id = 3") == ["hat/Wear"]


def test_a_has_one_lookup_refuses_a_second_row(shop):
    shop.amend("""
        dimensions:
          department:
            source: departments
            lookups: {hat: {source: products, by: id, to: department_id, where: "title LIKE 'H%'", one: true}}
            attributes: {hat_title: hat.title}
    """)
    shop.load()
    assert shop.rows("SELECT id, hat_title FROM mart.dim_department WHERE is_current") == ["10 -", "20 Hat"]
    with pytest.raises(StarvaultError, match="two rows with department_id = 20 from 2026-01-03"):
        shop.load({"products_2026-01-03.csv": products("1,Hood,20", "3,Hat,20")})


def test_totals_of_two_lookups_do_not_multiply(shop):
    shop.amend("""
        dimensions:
          department:
            source: departments
            lookups:
              items: {source: products, by: id, to: department_id}
              again: {source: products, by: id, to: department_id}
            attributes:
              n: count(items.id) + count(again.id) + id
              titles: string_agg(items.title, '+' ORDER BY items.title)
    """)
    shop.load()
    assert shop.rows("SELECT n, titles FROM mart.dim_department WHERE is_current") == ["14 Axe+Saw", "22 Hat"]


def test_a_reference_follows_the_latest_row_of_its_member(shop):
    shop.amend("""
        dimensions:
          product: {attributes: {owner: {dimension: department, by: department_id}}}
          department: {source: departments, scd: 2}
    """)
    shop.load()
    shop.load(
        {
            "departments_2026-01-05.csv": "id,name\n10,Hardware\n20,Wear\n",
            "products_2026-01-06.csv": products("1,Saw,10", "4,Odd,30"),
        }
    )
    joined = """SELECT DISTINCT p.id, d.name
                FROM mart.dim_product p JOIN mart.dim_department d ON d.department_key = p.owner_key"""
    assert shop.rows(joined) == ["- -", "1 Hardware", "2 Hardware", "3 Wear", "4 -"]


def test_a_bridges_weights_sum_to_exactly_one(shop):
    shop.amend("""
        dimensions: {department: {source: departments}}
        bridges: {range: {source: products, dimensions: {department: department_id, product: id}}}
    """)
    shop.load({"products_2026-01-03.csv": products("1,Saw,10", "2,Axe,10", "3,Hat,10")})
    assert shop.rows("SELECT weight FROM mart.bridge_range WHERE valid_from = TIMESTAMP '2026-01-03 00:00:00'") == [
        "0.333333333333",
        "0.333333333333",
        "0.333333333334",
    ]


@pytest.mark.parametrize(
    ("setting", "shown", "rows"),
    [
        ("on_delete: keep", "is_deleted", ["1 Saw False", "2 Adze False", "3 Hat True"]),
        (
            "grain: every_change",
            "as_of",
            ["1 Saw 2026-01-01", "2 Adze 2026-01-03", "2 Axe 2026-01-01", "3 Hat 2026-01-01"],
        ),
        (
            "grain: every_dump, where: id < 3",
            "as_of",
            ["1 Saw 2026-01-01", "1 Saw 2026-01-03", "2 Adze 2026-01-03", "2 Axe 2026-01-01"],
        ),
    ],
)
def test_grains(shop, setting, shown, rows):
    shop.amend(f"facts: {{stock: {{source: products, attributes: [title], {setting}}}}}")
    shop.load()
    shop.load({"products_2026-01-03.csv": products("1,Saw,10", "2,Adze,10")})
    assert shop.rows(f"SELECT id, title, {shown} FROM mart.fact_stock") == rows
