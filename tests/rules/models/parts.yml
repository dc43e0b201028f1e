# What is in force: dumps and batches in parts, repeats, second versions and identical files.
sources:
  customers:
    {files: customers_*, mode: snapshot, key: id, parts: 2, max_rejects: 2, max_deletes: 1,
     columns: {city: text, id: text, score: integer}}
  stock:
    {files: stock_*, mode: snapshot, key: number, max_rejects: 2, max_deletes: 1,
     columns: {name: text, score: integer, number: integer}}
  sales: {files: sales_*, mode: append, key: event, max_rejects: 2, columns: {event: integer, id: text, score: integer}}
  visits: {files: visits_*, mode: append, max_rejects: 2, columns: {id: text, day: date, score: integer}}
  clicks: {files: clicks_*, mode: append, identical_files: true, parts: 2, columns: {id: text, kind: text, name: text}}
facts:
  balance: {source: customers, grain: every_dump, measures: [score]}
---
load:
  identical: {sources: {visits: {identical_files: true}}}
migrate:
  fewer: {sources: {sales: {columns: {score: <gone>}}, stock: {columns: {name: <gone>}}}}
  rekeyed: {sources: {stock: {columns: {number: text}}}}
  narrower: {sources: {sales: {columns: {id: integer}}}}
