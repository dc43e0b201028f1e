# Change feeds ordered by time, by version and by arrival.
sources:
  customers:
    {files: customers_*, mode: changes, key: id, effective_at: changed_at, deleted_when: op = 'D', max_rejects: 2,
     columns: {op: text, id: text, name: text, city: text, score: integer, changed_at: timestamp}}
  orders:
    {files: orders_*, mode: changes, key: number, version: revision, effective_at: changed_on, deleted_when: op = 'D',
     columns: {number: integer, revision: integer, op: text, id: text, sold_at: timestamp, changed_on: date}}
  ratings: {files: ratings_*, mode: changes, key: [id, kind], max_rejects: 1, columns: {id: text, kind: text, score: integer}}
dimensions:
  customer:
    source: customers
    attributes: {city: {scd: 2}, name: {scd: 3}, first_score: {from: score, scd: 0}, score: {overwrite: current}}
  purchase: {source: orders, scd: 2, attributes: [id]}
facts:
  latest: {source: orders, at: sold_at, dimensions: {customer: id, purchase: number}}
  kept: {source: orders, on_delete: keep, dimensions: {customer: id}}
  change: {source: orders, at: sold_at, grain: every_change, dimensions: {customer: id}}
  rating: {source: ratings, where: score > 0, dimensions: {customer: id}, measures: [score]}
---
load:
  column:
    sources: {ratings: {columns: {name: text}}}
    dimensions: {review: {source: ratings, scd: 2, attributes: [name]}}
  attribute:
    dimensions: {customer: {attributes: {label: {python: "functions:label", type: text, scd: 2}}}}
migrate:
  overwritten: {dimensions: {purchase: {scd: 1}}}
  versioned: {dimensions: {purchase: {scd: 2}}}
