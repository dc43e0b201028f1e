# Business dates in a feed and in dumps, local days, and lookups that do or do not reach back.
sources:
  rates:
    {files: rates_*, mode: changes, key: kind, effective_at: day, business_dates: true, deleted_when: op = 'D',
     timezone: Europe/Prague, max_rejects: 2, columns: {op: text, kind: text, day: date, score: integer}}
  contracts:
    {files: contracts_*, mode: snapshot, key: id, effective_at: since, business_dates: true, timezone: Europe/Prague,
     max_rejects: 2, max_deletes: 1, columns: {kind: text, id: text, score: integer, since: date}}
  balances:
    {files: balances_*, mode: snapshot, key: id, effective_at: changed_at, timezone: Europe/Prague, max_rejects: 2,
     max_deletes: 1, columns: {score: integer, changed_at: timestamp, id: text}}
  sales:
    {files: sales_*, mode: append, key: event, timezone: Europe/Prague, columns: {event: integer, id: text, kind: text, day: date}}
dimensions:
  contract:
    source: contracts
    scd: 2
    lookups: {rate: {source: rates, by: kind}}
    attributes: {kind: , rate_score: rate.score}
facts:
  sale:
    source: sales
    at: day
    lookups:
      rate: {source: rates, by: kind}
      first_rate: {source: rates, by: kind, backdate: true}
      balance: {source: balances, by: id, backdate: false}
      peers: {source: contracts, by: kind, to: kind, backdate: true}
    dimensions: {contract: id, sold: {dimension: date, by: day}}
    measures: {rate_score: rate.score, first_score: first_rate.score, balance_score: balance.score,
               peer_count: count(peers.id)}
  balance:
    source: balances
    grain: every_dump
    lookups: {terms: {source: contracts, by: id}}
    dimensions: {contract: id}
    measures: {score: score, agreed: terms.score}
---
load:
  tables: {facts: {agreed: {source: contracts, grain: every_dump, measures: [score]}}}
migrate:
  undated: {sources: {contracts: {business_dates: false}}}
