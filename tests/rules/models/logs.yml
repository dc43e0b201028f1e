# Feeds with versions: a list, a text, and a counter that starts again. Their columns come, change and go.
sources:
  customers:
    {files: customers_*, mode: changes, key: id, version: revision, effective_at: changed_at, deleted_when: op = 'D', max_rejects: 2,
     columns: {op: text, id: text, revision: integer, kind: text, score: integer, changed_at: timestamp}}
  orders:
    {files: orders_*, mode: changes, key: number, version: [position, revision], deleted_when: op = 'D',
     columns: {number: integer, op: text, position: text, revision: integer, kind: text}}
  stock:
    {files: stock_*, mode: changes, key: kind, version: position, effective_at: changed_on, deleted_when: op = 'D',
     timezone: America/Santiago, max_rejects: 2, columns: {op: text, kind: text, position: text, name: text, changed_on: date}}
  notes:
    {files: notes_*, mode: changes, key: kind, effective_at: changed_at, deleted_when: op = 'D', timezone: America/Santiago,
     max_rejects: 2, columns: {op: text, kind: text, name: text, score: integer, changed_at: timestamp}}
dimensions:
  customer: {source: customers, scd: 2, attributes: [kind]}
---
load:
  column: {sources: {orders: {columns: {name: text}}, notes: {columns: {seen_at: timestamp}}}}
  doubtful: {sources: {stock: {columns: {score: integer}}}}
migrate:
  fewer: {sources: {customers: {columns: {score: <gone>}}, notes: {columns: {name: <gone>}}}}
  retyped: {sources: {orders: {columns: {revision: text}}, notes: {columns: {score: text}}}}
  dated: {sources: {notes: {business_dates: true}}}
