# A vault with sequence keys and reused business keys, added to a warehouse that has history.
sources:
  crm:
    {files: crm_*, mode: snapshot, key: id, max_rejects: 2, max_deletes: 1,
     columns: {id: text, name: text, score: integer}}
  accounts:
    {files: accounts_*, mode: changes, key: number, effective_at: changed_on, deleted_when: op = 'D',
     columns: {number: integer, op: text, holder: text, kind: text, changed_on: date}}
  transfers:
    {files: transfers_*, mode: append, key: event, effective_at: sent_at,
     columns: {event: integer, src: integer, dst: integer, sent_at: timestamp}}
---
load:
  vault:
    vault:
      keys: sequence
      hubs:
        customer: {key: customer_id, from: {crm: id}, reused_after: 1 day}
        account: {key: account_id, from: {accounts: number}}
      links:
        ownership: {source: accounts, hubs: {customer: holder, account: number}}
        transfer: {source: transfers, hubs: {payer: {hub: account, by: src}, payee: {hub: account, by: dst}}}
      satellites:
        profile: {hub: customer, source: crm, columns: [name]}
        product: {hub: account, source: accounts, columns: [kind]}
        terms: {link: ownership, source: accounts, columns: [kind]}
    dimensions:
      account: {hub: account, scd: 2, attributes: {kind: product.kind}}
      customer: {hub: customer, attributes: {name: {from: profile.name, scd: 3}}}
      client: {hub: customer, backdate: true, attributes: {name: {from: profile.name, scd: 6}}}
    facts:
      payment: {link: transfer, dimensions: {payer: {dimension: account}}}
      holding: {source: accounts, grain: every_change, dimensions: {customer: holder, client: holder}}
