package test

import (
	"testing"
)

const keyedTables = `customers: {key: id, algorithm: hash}
orders: {key: customer, algorithm: hash}
items: {parent: orders, key: order_id}
notes: {parent: items, key: item}
logs: {key: id, algorithm: mod, split: 2}
regions: {global: true}
far: {shard: s1}`

func TestForeignKeysThatCrossShardsAreCreated(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, keyedTables, s.servers[0], s.servers[1]).serve()
		w := g.twin()
		w.alike("CREATE TABLE near (id INT PRIMARY KEY)", "CREATE TABLE far (id INT PRIMARY KEY, near INT, FOREIGN KEY (near) REFERENCES near (ID))",
			"CREATE TABLE logs (id INT PRIMARY KEY, near INT, far INT, FOREIGN KEY (near) REFERENCES near (id), CONSTRAINT f FOREIGN KEY (far) REFERENCES far (id))",
			"CREATE TABLE regions (id INT PRIMARY KEY, log INT, FOREIGN KEY (log) REFERENCES logs (id) ON DELETE SET NULL)",
			"SET foreign_key_checks = 0", "CREATE TABLE items (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id))",
			"SET foreign_key_checks = 1", "CREATE TABLE orders (id INT PRIMARY KEY, customer VARCHAR(9), log INT, FOREIGN KEY (log) REFERENCES logs (id))",
			"CREATE TABLE notes (id INT PRIMARY KEY, item INT)")
		for _, table := range []string{"far", "logs", "regions", "orders"} {
			w.alike("SHOW CREATE TABLE " + table)
		}
		equal(t, g.onShards("SELECT COLUMN_TYPE FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() AND COLUMN_NAME = '_shardgate_root'"),
			[]string{"varchar(9); varchar(9)", "varchar(9); varchar(9)"})
	})
}
