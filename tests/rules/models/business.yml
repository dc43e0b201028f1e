# Rules, duplicates, and a dimension that merges satellites.
sources:
  crm:
    {files: crm_*, mode: snapshot, key: id, max_rejects: 2, max_deletes: 1,
     columns: {id: text, name: text, city: text, score: integer}}
  billing:
    {files: billing_*, mode: changes, key: client, effective_at: changed_on, deleted_when: op = 'D',
     columns: {client: integer, op: text, kind: text, changed_on: date}}
  visits: {files: visits_*, mode: append, key: event, columns: {event: integer, id: text, day: date}}
vault:
  hubs: {customer: {key: customer_id, from: {crm: id, billing: client}}}
  satellites:
    profile: {hub: customer, source: crm, columns: [name, city, score]}
    tariff: {hub: customer, source: billing, columns: [kind]}
  rules:
    clean:
      satellite: profile
      columns: {name: upper(name), city: lower(city)}
      tests: {has_name: name IS NOT NULL, scored: score > 0}
    enriched:
      satellite: profile
      virtual: true
      lookups: {billed: {satellite: tariff}}
      columns: {name: upper(name), kind: billed.kind}
      tests: {has_name: name IS NOT NULL}
  same_as: {customer: {satellite: clean, match: city}}
dimensions:
  customer: {hub: customer, same_as: true, attributes: {name: {from: clean.name, scd: 2}, kind: tariff.kind}}
  client: {hub: customer, scd: 2, attributes: {kind: enriched.kind, errors: enriched.error_bitmap}}
facts:
  visit: {source: visits, at: day, dimensions: {customer: id, client: id}}
---
load:
  rule:
    vault:
      rules:
        labelled:
          satellite: profile
          lookups: {billed: {satellite: tariff}}
          columns: {label: {python: "functions:label", type: text}, kind: billed.kind}
migrate:
  matched: {vault: {same_as: {customer: {match: name}}}}
  stored: {vault: {rules: {enriched: {virtual: false}}}}
