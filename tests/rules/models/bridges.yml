# Bridges, and references between dimensions.
sources:
  accounts:
    {files: accounts_*, mode: snapshot, key: number, max_rejects: 2, max_deletes: 1,
     columns: {number: integer, kind: text, opener: text, parent: integer, score: integer}}
  clients:
    {files: clients_*, mode: changes, key: id, effective_at: changed_on, deleted_when: op = 'D',
     columns: {id: text, op: text, city: text, changed_on: date}}
  holders:
    {files: holders_*, mode: changes, key: [number, id], deleted_when: op = 'D', max_rejects: 2,
     columns: {number: integer, id: text, op: text, score: integer}}
dimensions:
  account:
    source: accounts
    attributes: {kind: {scd: 2}, opener: {dimension: client, by: opener}, parent: {dimension: account, by: parent}}
  client: {source: clients, scd: 2, attributes: [city]}
bridges:
  holder: {source: holders, dimensions: {account: number, client: id}}
facts:
  holding: {source: holders, grain: every_change, dimensions: {account: number, client: id}, measures: [score]}
---
load:
  tables:
    dimensions: {product: {source: accounts, attributes: {opener: {dimension: client, by: opener, scd: 2}}}}
    bridges: {opened: {source: accounts, where: score > 0, dimensions: {client: opener, account: parent}}}
migrate:
  overwritten: {dimensions: {client: {scd: 1}}}
  backdated: {dimensions: {account: {backdate: true}}}
  punctual: {dimensions: {account: {backdate: true}}, bridges: {holder: {backdate: false}}}
