# One source alone, so that its history grows deep: late dumps among rejected rows, erasures and changed columns.
sources:
  customers:
    {files: customers_*, mode: snapshot, key: id, effective_at: changed_at, max_rejects: 2, max_deletes: 1,
     columns: {id: text, score: integer, changed_at: timestamp}}
---
load:
  column: {sources: {customers: {columns: {kind: text}}}}
  another: {sources: {customers: {columns: {name: text}}}}
  doubtful: {sources: {customers: {columns: {amount: "decimal(12,2)"}}}}
migrate:
  fewer: {sources: {customers: {columns: {score: <gone>}}}}
  retyped: {sources: {customers: {columns: {score: text}}}}
  as_before: {sources: {customers: {columns: {score: integer}}}}
