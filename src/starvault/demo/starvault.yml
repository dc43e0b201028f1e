description: A small bank, with two customer systems.

sources:
  customers:
    description: The CRM's daily dump of all customers.
    files: customers_*.csv
    mode: snapshot
    key: customer_id
    columns: {customer_id: text, name: text, email: text, city: text, segment: text}
  cardholders:
    description: The card system's changes to its own customer records.
    files: cardholders_*.csv
    mode: changes
    key: holder_no
    effective_at: changed_at
    deleted_when: op = 'D'
    columns: {op: text, holder_no: text, email: text, card: text, changed_at: timestamp}
  branches:
    files: branches*.csv
    mode: snapshot
    key: branch_id
    columns: {branch_id: integer, name: text}
  accounts:
    files: accounts_*.csv
    mode: snapshot
    key: account_id
    columns: {account_id: text, customer_id: text, branch_id: integer, product: text}
  transactions:
    files: transactions_*.csv
    mode: append
    key: id
    max_rejects: 1
    columns: {id: integer, account_id: text, booked_at: timestamp, amount: "decimal(12,2)", channel: text}

vault:
  hubs:
    customer: {key: customer_id, from: {customers: customer_id, cardholders: holder_no}}
    account: {key: account_id, from: {accounts: account_id}}
  links:
    ownership: {source: accounts, hubs: {customer: customer_id, account: account_id}}
  satellites:
    customer_crm: {hub: customer, source: customers, columns: [name, email, city, segment]}
    customer_cards: {hub: customer, source: cardholders, columns: [email, card]}
  rules:
    customer_clean:
      description: Names and addresses as the CRM should have spelled them.
      satellite: customer_crm
      columns: {name: trim(name), email: lower(email)}
      tests: {email_has_at: "email LIKE '%@%'"}
  same_as:
    customer: {satellite: customer_clean, match: email}

dimensions:
  customer:
    description: One view of each customer, from the CRM and the card system, without duplicates.
    hub: customer
    same_as: true
    attributes:
      name: customer_clean.name
      city: {from: customer_crm.city, scd: 2, description: Where the customer lived at the time.}
      segment: {from: customer_crm.segment, scd: 3}
      card: {from: customer_cards.card, scd: 2, default: none}
  account:
    source: accounts
    lookups: {branch: {source: branches, by: branch_id}}
    attributes:
      product: {scd: 2}
      branch_name: branch.name
  branch:
    source: branches

facts:
  transaction:
    description: One row for each booking.
    source: transactions
    at: booked_at
    lookups: {owner: {source: accounts, by: account_id}}
    dimensions:
      account: account_id
      customer: owner.customer_id
      branch: owner.branch_id
      booked_date: {dimension: date, by: booked_at}
    measures: [amount]
    attributes: [channel]

aggregates:
  spending: {fact: transaction, by: [customer.city], measures: {total: sum(amount), transactions: count(*)}}

checks:
  amounts_with_a_customer:
    source: SELECT sum(abs(amount)) FROM history.transactions
    target: SELECT sum(abs(amount)) FROM mart.fact_transaction WHERE customer_key <> -1
    error: 0.1
    warn: 0.01
