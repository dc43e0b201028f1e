# A has-one lookup that two rows can match, dimensions on events, times of day, and floats and booleans.
sources:
  staff:
    {files: staff_*, mode: changes, key: id, effective_at: changed_at, deleted_when: op = 'D',
     columns: {id: text, op: text, unit: integer, score: integer, rate: float, changed_at: timestamp}}
  units:
    {files: units_*, mode: snapshot, key: unit, max_rejects: 2, max_deletes: 1,
     columns: {unit: integer, name: text, is_open: boolean, rate: float}}
  tickets:
    {files: tickets_*, mode: append, key: number, effective_at: opened_at, max_rejects: 2,
     columns: {number: integer, id: text, unit: integer, opened_at: timestamp}}
  calls: {files: calls_*, mode: append, effective_at: made_at, columns: {number: integer, unit: integer, made_at: timestamp}}
dimensions:
  unit:
    source: units
    scd: 2
    lookups: {chief: {source: staff, by: unit, to: unit, where: score > 1, one: true}}
    attributes: {chief_id: chief.id, chief_rate: {from: chief.rate, scd: 6}, is_open: , rate: {scd: 3}}
  ticket: {source: tickets, scd: 2, lookups: {owner: {source: staff, by: id}}, attributes: {score: owner.score}}
facts:
  call:
    source: calls
    lookups: {ticket: {source: tickets, by: number}, peers: {source: calls, by: unit, to: unit}}
    dimensions: {ticket: number, unit: ticket.unit}
    measures: {calls_so_far: count(peers.unit)}
aggregates:
  wide: {fact: call, columns: [calls_so_far, unit.chief_id, ticket.score]}
---
load:
  clock: {facts: {call: {dimensions: {made: {dimension: time, by: made_at}}}}}
migrate:
  overwritten: {dimensions: {ticket: {scd: 1}}}
