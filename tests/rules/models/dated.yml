# Dumps that date their own rows, a composite key, and facts of every grain.
sources:
  customers:
    {files: customers_*, mode: snapshot, key: [id, kind], effective_at: changed_at, max_rejects: 2, max_deletes: 1,
     columns: {id: text, kind: text, city: text, score: integer, changed_at: timestamp}}
  orders:
    {files: orders_*, mode: snapshot, key: number, effective_at: changed_on, max_rejects: 2, max_deletes: 1,
     columns: {number: integer, id: text, kind: text, day: date, score: integer, changed_on: date}}
dimensions:
  customer: {source: customers, attributes: {city: {scd: 6}, score: {overwrite: current}}}
facts:
  latest: {source: orders, at: day, dimensions: {customer: [id, kind]}, measures: [score]}
  kept: {source: orders, on_delete: keep, where: score > 0, dimensions: {customer: [id, kind]}, measures: [score]}
  change: {source: orders, grain: every_change, dimensions: {customer: [id, kind]}, measures: [score]}
  balance: {source: orders, grain: every_dump, dimensions: {customer: [id, kind]}, measures: [score]}
aggregates:
  overall: {fact: balance, measures: {total: sum(score), n: count(*)}}
---
load:
  column:
    sources: {orders: {columns: {name: text}}}
    facts: {change: {attributes: [name]}, balance: {attributes: [name]}}
  table:
    dimensions:
      purchase: {source: orders, scd: 2, attributes: {score: , placed: {dimension: date, by: day}}}
migrate:
  backdated: {dimensions: {customer: {backdate: true}}}
