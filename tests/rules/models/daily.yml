# Files that come in order, one a load, so that timelines mostly only get a next state.
sources:
  crm:
    {files: crm_*, mode: snapshot, key: id, effective_at: changed_at, max_rejects: 2, max_deletes: 1,
     columns: {id: text, name: text, city: text, score: integer, changed_at: timestamp}}
  accounts:
    {files: accounts_*, mode: changes, key: number, version: revision, effective_at: changed_at, deleted_when: op = 'D',
     columns: {number: integer, op: text, revision: integer, id: text, kind: text, score: integer, changed_at: timestamp}}
  homes:
    {files: homes_*, mode: changes, key: [id, kind], deleted_when: op = 'D', columns: {op: text, id: text, kind: text, city: text}}
  visits: {files: visits_*, mode: append, columns: {id: text, number: integer, seen_at: timestamp, score: integer}}
vault:
  hubs:
    customer: {key: customer_id, from: {crm: id, homes: id}}
    account: {key: account_id, from: {accounts: number}}
  links:
    ownership: {source: accounts, where: score > 0, hubs: {customer: id, account: number}}
  satellites:
    profile: {hub: customer, source: crm, where: score > 0, columns: [city]}
    addresses: {hub: customer, source: homes, child_key: kind, columns: [city]}
    terms: {link: ownership, source: accounts, columns: [kind]}
  rules:
    located: {satellite: profile, lookups: {own: {satellite: profile}}, columns: {town: own.city}}
  pits: {customer: {hub: customer, satellites: [profile]}}
dimensions:
  person: {hub: customer, scd: 2, attributes: {city: profile.city, places: count(addresses.city)}}
  customer: {source: crm, scd: 2, attributes: {town: lower(city), name: {default: none}}}
  client: {source: crm, scd: 2, backdate: true, where: score > 0, attributes: [city]}
  account: {source: accounts, scd: 2, backdate: true, attributes: {kind: , holder: {dimension: customer, by: id}}}
  home: {source: homes, scd: 2, where: city <> 'Rome', attributes: [city]}
facts:
  visit: {source: visits, at: seen_at, dimensions: {customer: id, client: id, account: number}, measures: [score]}
---
load:
  column:
    sources: {crm: {columns: {kind: text}}}
    dimensions: {customer: {attributes: {kind: }}}
migrate:
  filtered: {dimensions: {account: {where: score > 0}}}
