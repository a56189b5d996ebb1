listen: 0.0.0.0:3307
http: 0.0.0.0:9307
users:
  - {name: app, password: "${APP_PASSWORD}"}
  - {name: ops, password: "${OPS_PASSWORD}", admin: true}
databases:
  shop:
    shards:
      - name: s0
        primary: proxy:${DB_PASSWORD}@tcp(s0:3306)/shop_0
        replicas: ["proxy:${DB_PASSWORD}@tcp(s0-replica:3306)/shop_0"]
      - name: s1
        primary: proxy:${DB_PASSWORD}@tcp(s1:3306)/shop_1
        replicas: ["proxy:${DB_PASSWORD}@tcp(s1-replica:3306)/shop_1"]
    tables:
      customers: {key: id, algorithm: mod}
      orders: {key: customer_id, algorithm: mod, lookups: [id]}
      order_items: {parent: orders, key: order_id}
      products: {global: true}
