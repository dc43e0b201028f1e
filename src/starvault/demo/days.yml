# What lands on each day of the demo, and what to look at afterwards.
- title: "Monday: the first files. Customer C4 is C1 again, under the same address."
  files:
    branches_2026-03-02.csv: |
      branch_id,name
      1,Harbour
      2,Old Town
    customers_2026-03-02.csv: |
      customer_id,name,email,city,segment
      C1,Ana Berg,ana@example.com,Oslo,retail
      C2,Ben Costa,ben@example.com,Rome,retail
      C3,Chen Wu,chen.example.com,Lyon,business
      C4,A. Berg ,ANA@example.com,Oslo,retail
    cardholders_2026-03-02.csv: |
      op,holder_no,email,card,changed_at
      I,C1,ana@example.com,debit,2026-03-02 00:00:00
    accounts_2026-03-02.csv: |
      account_id,customer_id,branch_id,product
      A1,C1,1,current
      A2,C2,2,current
      A3,C3,2,savings
      A4,C4,1,savings
    transactions_2026-03-02.csv: |
      id,account_id,booked_at,amount,channel
      1,A1,2026-03-02 09:15:00,-42.50,card
      2,A2,2026-03-02 11:40:00,1200.00,transfer
      3,A4,2026-03-02 16:05:00,300.00,transfer

- title: "Wednesday: Tuesday's customer dump has not come. One transaction is malformed, and one names an unknown account."
  files:
    customers_2026-03-04.csv: |
      customer_id,name,email,city,segment
      C1,Ana Berg,ana@example.com,Bergen,premium
      C2,Ben Costa,ben@example.com,Rome,retail
      C4,A. Berg ,ANA@example.com,Oslo,retail
    cardholders_2026-03-04.csv: |
      op,holder_no,email,card,changed_at
      I,C2,ben@example.com,credit,2026-03-04 10:30:00
    transactions_2026-03-03.csv: |
      id,account_id,booked_at,amount,channel
      4,A1,2026-03-03 12:00:00,-18.00,card
      5,A3,2026-03-03 13:20:00,-950.00,transfer
      6,A2,2026-03-03 18:45:00,n/a,card
    transactions_2026-03-04.csv: |
      id,account_id,booked_at,amount,channel
      7,A1,2026-03-04 08:30:00,-6.80,card
      8,A5,2026-03-04 14:10:00,15.00,branch
  tag: wednesday
  show: &transactions |
    SELECT f.id, f.booked_at, f.amount, a.account_id, a.is_inferred AS account_is_inferred, c.name, c.city
    FROM mart.fact_transaction f
    JOIN mart.dim_account a ON a.account_key = f.account_key
    JOIN mart.dim_customer c ON c.customer_key = f.customer_key
    ORDER BY f.id

- title: "Thursday: Tuesday's dump arrives late. Transaction 4 moves to Bergen, and account A5 replaces its inferred row."
  files:
    customers_2026-03-03.csv: |
      customer_id,name,email,city,segment
      C1,Ana Berg,ana@example.com,Bergen,retail
      C2,Ben Costa,ben@example.com,Rome,retail
      C3,Chen Wu,chen.example.com,Lyon,business
      C4,A. Berg ,ANA@example.com,Oslo,retail
    accounts_2026-03-04.csv: |
      account_id,customer_id,branch_id,product
      A1,C1,1,current
      A2,C2,2,current
      A4,C4,1,savings
      A5,C2,2,savings
  show: *transactions

- title: One view of the customers, from both systems.
  show: |
    SELECT customer_id, name, city, segment, previous_segment, card, valid_from, valid_to, is_deleted
    FROM mart.dim_customer WHERE customer_key <> -1 ORDER BY customer_id, valid_from

- title: "Spending in Bergen, as it was reported on Wednesday: `query --as-reported wednesday`."
  as_reported: wednesday
  show: &spending SELECT city, total, transactions FROM mart.agg_spending WHERE city = 'Bergen'

- title: The same figure, as it is now.
  show: *spending

- title: "The late file that changed it, by moving Ana to Bergen a day earlier: `trace dim_customer C1`."
  trace: [dim_customer, C1]
  columns: [name, city, valid_from]
