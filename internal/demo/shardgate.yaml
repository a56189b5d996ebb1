listen: %s
http: %s
users:
  - {name: demo, password: demo, admin: true}
databases:
  shop:
    shards:
      - name: s0
        primary: shardgate:${file:backend.secret}@tcp(%s)/shop_0
        replicas: ["shardgate:${file:backend.secret}@tcp(%s)/shop_0"]
      - name: s1
        primary: shardgate:${file:backend.secret}@tcp(%s)/shop_1
        replicas: ["shardgate:${file:backend.secret}@tcp(%s)/shop_1"]
      # To try RESHARD, remove the # from the next line.
      #- {name: s2, primary: "shardgate:${file:backend.secret}@tcp(%[3]s)/shop_2", replicas: ["shardgate:${file:backend.secret}@tcp(%[4]s)/shop_2"]}
    tables:
      customers: {key: id, algorithm: mod}
      orders: {key: customer_id, algorithm: mod, lookups: [id]}
      parcels: {parent: orders, key: order_id}
      accounts: {key: email, algorithm: hash}
      invoices: {key: id, algorithm: range, ranges: [{below: 1000, shard: s0}, {shard: s1}]}
      products: {global: true}
