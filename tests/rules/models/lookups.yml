# Lookups by key, chained, of the source itself, has-one and has-many.
sources:
  staff:
    {files: staff_*, mode: snapshot, key: id, max_rejects: 2, max_deletes: 1,
     columns: {id: text, name: text, city: text, boss: text, unit: integer, score: integer}}
  departments:
    {files: departments_*, mode: changes, key: unit, effective_at: changed_at, deleted_when: op = 'D',
     columns: {unit: integer, op: text, name: text, head: text, changed_at: timestamp}}
  addresses: {files: addresses_*, mode: snapshot, key: [id, kind], max_rejects: 2, max_deletes: 1, columns: {id: text, kind: text, city: text}}
  sales:
    {files: sales_*, mode: append, key: event, effective_at: sold_at, max_rejects: 2,
     columns: {event: integer, id: text, sold_at: timestamp, amount: "decimal(12,2)"}}
dimensions:
  employee:
    source: staff
    scd: 2
    lookups:
      department: {source: departments, by: unit}
      head: {source: staff, by: department.head}
      manager: {source: staff, by: boss, where: score > 0}
      home: {source: addresses, by: id, to: id, where: kind = 'home' AND city <> 'Rome', one: true}
    attributes:
      department_name: {from: department.name, default: <unset>}
      head_name: head.name
      manager_name: {from: manager.name, scd: 3}
      home_city: home.city
      label: {python: "functions:label", type: text, scd: 1}
  department:
    source: departments
    lookups: {members: {source: staff, by: unit, to: unit}}
    attributes: {headcount: {from: count(members.id), scd: 2}, best: max(members.score)}
facts:
  sale:
    source: sales
    at: sold_at
    lookups:
      seller: {source: staff, by: id}
      department: {source: departments, by: seller.unit}
      places: {source: addresses, by: id, to: id, where: city <> 'Rome'}
    dimensions: {employee: id, department: seller.unit}
    measures: {amount: amount, place_count: count(places.kind)}
    attributes: {department_name: department.name}
---
load:
  tables:
    dimensions:
      seller:
        source: staff
        where: department.name <> 'Ben'
        lookups: {department: {source: departments, by: unit}, deals: {source: sales, by: id, to: id}}
        attributes: {turnover: {from: sum(deals.amount), scd: 2}}
    facts:
      post:
        source: staff
        on_delete: keep
        where: department.name <> 'Ben'
        lookups: {department: {source: departments, by: unit}}
        dimensions: {seller: boss}
        attributes: {label: {python: "functions:label", type: text}}
      roll:
        source: staff
        grain: every_dump
        lookups: {manager: {source: staff, by: boss}}
        dimensions: {department: manager.unit}
migrate:
  overwritten: {dimensions: {employee: {scd: 1}}}
