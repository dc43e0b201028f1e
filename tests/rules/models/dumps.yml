# Plain dumps and events, and every kind of attribute.
sources:
  customers:
    {files: customers_*, mode: snapshot, key: id, max_rejects: 2, max_deletes: 1,
     columns: {id: text, name: text, city: text, score: integer}}
  sales:
    {files: sales_*, mode: append, key: event, max_rejects: 1,
     columns: {event: integer, buyer: text, seller: text, sold_at: timestamp, amount: "decimal(12,2)"}}
  visits: {files: visits_*, mode: append, max_rejects: 2, columns: {id: text, day: date, score: integer}}
dimensions:
  customer:
    source: customers
    attributes:
      city: {scd: 2, default: <unset>}
      name:
      first_name: {from: name, scd: 0}
      open_name: {from: name, overwrite: current}
      score: {scd: 3, default: 1}
  person: {source: customers, where: score > 0, attributes: {name: {scd: 3}, city: {scd: 1}}}
facts:
  sale:
    source: sales
    at: sold_at
    dimensions:
      buyer: {dimension: customer, by: buyer}
      seller: {dimension: customer, by: seller}
      sold: {dimension: date, by: sold_at}
    measures: {amount: amount, doubled: amount * 2}
  visit: {source: visits, at: day, dimensions: {customer: id, person: id}, measures: [score]}
aggregates:
  takings: {fact: sale, by: [buyer.city, seller.name], measures: {total: sum(amount), most: max(amount), n: count(*)}}
---
load:
  column:
    sources: {customers: {columns: {kind: text}}}
    dimensions: {customer: {attributes: {kind: {scd: 6, default: none}}}}
  tables:
    dimensions: {client: {source: customers, scd: 2, backdate: true, where: city <> 'Rome', attributes: [name]}}
    facts: {call: {source: visits, dimensions: {client: id, customer: id}}}
    aggregates: {wide: {fact: visit, columns: [score, customer.name, person.is_deleted]}}
migrate:
  versioned: {dimensions: {person: {attributes: {city: {scd: 2}}}}}
  overwritten: {dimensions: {customer: {attributes: {city: {scd: 1}}}}}
