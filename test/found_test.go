package test

import "testing"

func TestFoundRowsPastTheLastRowIsRightOrRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "t: {key: id, algorithm: mod}").serve().connect()
		c.exec("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t"+valuesUpTo(5, "#"))
		c.expect("", "SELECT id FROM t ORDER BY id LIMIT 9, 2")
		c.fails(refused, "SELECT FOUND_ROWS()", "SQL_CALC_FOUND_ROWS")
		c.expect("", "SELECT SQL_CALC_FOUND_ROWS id FROM t ORDER BY id LIMIT 9, 2")
		c.expect("5", "SELECT FOUND_ROWS()")
		c.expect("", "SELECT id FROM t WHERE id > 5 LIMIT 0, 2")
		c.expect("0", "SELECT FOUND_ROWS()")
	})
}
