package test

import "testing"

func TestCheckShardsFindsOrphans(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "parents: {key: id, algorithm: mod}\nchildren: {key: parent, algorithm: mod}\nkinds: {global: true}", s.servers...).serve()
		ops := g.admin()
		ops.exec("CREATE TABLE kinds (a INT, b INT, PRIMARY KEY (a, b))", "CREATE TABLE parents (id INT PRIMARY KEY)",
			`CREATE TABLE children (id INT, parent INT, a INT, b INT, PRIMARY KEY (parent, id),
				CONSTRAINT of_parent FOREIGN KEY (parent) REFERENCES parents (id), CONSTRAINT of_kind FOREIGN KEY (a, b) REFERENCES kinds (a, b))`,
			"CREATE TABLE tree (id INT PRIMARY KEY, up INT, CONSTRAINT above FOREIGN KEY (up) REFERENCES tree (id))",
			"INSERT INTO kinds VALUES (1, 1)", "INSERT INTO parents VALUES (1), (2)", "INSERT INTO children VALUES (1, 1, 1, 1), (2, 2, 7, NULL)",
			"INSERT INTO tree VALUES (1, NULL), (2, 1)")
		ops.findsFaults(g, "CHECK SHARDS")

		loader := g.connect()
		loader.exec("SET foreign_key_checks = 0", "INSERT INTO children VALUES (3, 3, 1, 1), (4, 2, 1, 2)", "DELETE FROM tree WHERE id = 1")
		ops.findsFaults(g, "CHECK SHARDS",
			"children orphan s0 the row with parent = 2, id = 4, a = 1, b = 2 has no parent in kinds, by the foreign key of_kind",
			"children orphan s1 the row with parent = 3, id = 3 has no parent in parents, by the foreign key of_parent",
			"tree orphan s0 the row with id = 2, up = 1 has no parent in tree, by the foreign key above")
	})
}
