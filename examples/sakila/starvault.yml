# A star from Sakila, a film-rental database with two stores. README.md says how to run it.
connections:
  sakila: ${SAKILA_URL}

# Keys and columns come from the tables.
sources:
  country: &table {connection: sakila, table: country, mode: changes, effective_at: last_update}
  city: {<<: *table, table: city}
  address: {<<: *table, table: address}
  customer: {<<: *table, table: customer, tenant: store_id}
  staff: {<<: *table, table: staff}
  language: {<<: *table, table: language}
  film: {<<: *table, table: film}
  actor: {<<: *table, table: actor}
  film_actor: {<<: *table, table: film_actor}
  inventory: {<<: *table, table: inventory}
  rental: {<<: *table, table: rental}
  payment: {connection: sakila, table: payment, mode: append, effective_at: payment_date}

dimensions:
  customer:
    source: customer
    backdate: true  # most rentals are older than their customer's `last_update`
    lookups:
      address: {by: address_id}
      city: {by: address.city_id}
      country: {by: city.country_id}
    attributes:
      name: first_name || ' ' || last_name
      email:
      store_id: {scd: 2}
      city: {from: city.city, scd: 2}
      country: {from: country.country, scd: 2}
  film:
    source: film
    lookups:
      language: {by: language_id}
    attributes:
      title:
      rating:
      length:
      rental_rate:
      language: trim(language.name)
  actor:
    source: actor
    attributes: [first_name, last_name]
  staff:
    source: staff
    attributes: [first_name, last_name, store_id]

bridges:
  film_actor:
    source: film_actor
    dimensions: {film: film_id, actor: actor_id}

facts:
  rental:
    source: rental
    at: rental_date
    lookups:
      inventory: {by: inventory_id}
    dimensions:
      customer: customer_id
      film: inventory.film_id
      staff: staff_id
      rented_date: {dimension: date, by: rental_date}
      returned_date: {dimension: date, by: return_date}
    attributes:
      store_id: inventory.store_id
  payment:
    source: payment
    at: payment_date
    lookups:
      rental: {by: rental_id}
      inventory: {by: rental.inventory_id}
    dimensions:
      customer: customer_id
      film: inventory.film_id
      staff: staff_id
      paid_date: {dimension: date, by: payment_date}
    measures: [amount]
    attributes: [rental_id]

checks:
  revenue:
    source: {connection: sakila, query: "SELECT round(sum(amount), 2) FROM payment"}
    target: SELECT sum(amount) FROM mart.fact_payment
