tables:
  customers: {key: id, algorithm: mod}
  orders: {key: customer_id, algorithm: mod}
  invoices: {key: id, algorithm: range, ranges: [{below: 100, shard: s0}, {below: 200, shard: s1}, {shard: s2}]}
  accounts: {key: email, algorithm: hash, virtual_nodes: 64}
  clicks: {key: customer_id, algorithm: mod, split: 2}
  parcels: {key: customer_id, algorithm: mod, split: {tables: 2, key: order_id, algorithm: mod, numbering: consecutive}}
  members: {key: id, algorithm: mod, lookups: [phone, [region, number]]}
  carts: {parent: members, key: member_id}
  lines_of_carts: {parent: carts, key: cart_id}
  extras: {parent: lines_of_carts, key: line_id}
  coupons: {parent: carts, key: cart_id}
  tickets: {key: member_id, algorithm: mod, split: 2, lookups: [id]}
  products: {global: true}
  audit: {shard: s1}
