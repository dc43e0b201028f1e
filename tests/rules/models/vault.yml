# The raw vault with hash keys, and a star on it.
sources:
  crm:
    {files: crm_*, mode: snapshot, key: id, max_rejects: 2, max_deletes: 1,
     columns: {id: text, name: text, city: text, score: integer}}
  accounts:
    {files: accounts_*, mode: changes, key: number, effective_at: changed_at, deleted_when: op = 'D', max_rejects: 2,
     columns: {number: integer, op: text, holder: integer, kind: text, score: integer, changed_at: timestamp}}
  addresses: {files: addresses_*, mode: snapshot, key: [id, kind], max_rejects: 2, max_deletes: 1, columns: {id: text, kind: text, city: text}}
  transfers:
    {files: transfers_*, mode: append, key: event, effective_at: sent_at, max_rejects: 2,
     columns: {event: integer, src: text, dst: text, sent_at: timestamp, amount: "decimal(12,2)"}}
vault:
  hubs:
    customer: {key: customer_id, from: {crm: id, addresses: id}}
    account: {key: account_id, from: {accounts: number}}
  links:
    ownership: {source: accounts, where: score > 0, hubs: {customer: holder, account: number}}
    transfer: {source: transfers, hubs: {payer: {hub: account, by: src}, payee: {hub: account, by: dst}}, columns: [amount]}
  satellites:
    profile: {hub: customer, source: crm, columns: [name, city]}
    homes: {hub: customer, source: addresses, child_key: kind, columns: [city]}
    product: {hub: account, source: accounts, columns: [kind]}
    terms: {link: ownership, source: accounts, columns: [kind]}
dimensions:
  account: {hub: account, scd: 2, attributes: {kind: product.kind}}
facts:
  payment: {link: transfer, dimensions: {payer: {dimension: account}, payee: {dimension: account}}, measures: [amount]}
---
load:
  column:
    sources: {crm: {columns: {kind: text}}}
    vault: {satellites: {profile: {columns: [name, city, kind]}}}
  tables:
    vault:
      hubs: {place: {key: [id, kind], from: {addresses: [id, kind]}}}
      links: {sited: {source: accounts, hubs: {place: [holder, kind], customer: holder}}}
    dimensions: {customer: {hub: customer, scd: 2, attributes: {name: profile.name, places: count(homes.city)}}}
    facts: {owned: {link: ownership, dimensions: {customer: , account: }, measures: [score]}}
migrate:
  filtered: {vault: {satellites: {product: {where: score > 0}}}}
