package test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"shardgate/internal/wire"

	"github.com/go-sql-driver/mysql"
)

// file registers text with the driver, and returns the start of a statement that loads it.
func file(t *testing.T, text string) string {
	name := fmt.Sprintf("%x", sha256.Sum256([]byte(t.Name()+text)))
	mysql.RegisterReaderHandler(name, func() io.Reader { return strings.NewReader(text) })
	t.Cleanup(func() { mysql.DeregisterReaderHandler(name) })
	return "LOAD DATA LOCAL INFILE 'Reader::" + name + "' "
}

func TestLoadDataReadsFilesAsAServerDoes(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.setGlobal(t, "local_infile = ON")
		g := s.cluster(t, "t: {key: id, algorithm: mod}\nnames: {key: name, algorithm: hash}\ncopied: {global: true}").serve()
		w := g.twin()
		const columns = " (id INT PRIMARY KEY AUTO_INCREMENT, a VARCHAR(20), b VARBINARY(20) NOT NULL DEFAULT 'b', n INT DEFAULT 5)"
		w.same("CREATE TABLE t"+columns, "CREATE TABLE copied"+columns, "CREATE TABLE whole"+columns, "CREATE TABLE names (name VARCHAR(9) PRIMARY KEY)")
		const csv = ` FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '"' LINES TERMINATED BY '\r\n' `
		for _, table := range []string{"t", "copied", "whole"} {
			for _, load := range [][2]string{
				{"1\ta\\tb\té\t1\n2\t\\N\t\\0\\\n\t\\N\n3\tNULL\t'\\\\\t3", ""}, {"1\ta\n2\ta\tb\t1\tmore\n2\ta\t\\N\tx\n3\ta\t\\N\t\t\n", ""}, {"", ""},
				{"id,a\r\n1,\"a,\"\"b\r\n\",NULL,1\r\n2,\"NULL\",a\"b,NULL\r\n3,\"a\"b\",\"\",\"4\"", csv + "IGNORE 1 LINES"},
				{"xx1||a|b\nskipped\n  xx2||c", " FIELDS TERMINATED BY '||' ESCAPED BY '' LINES STARTING BY 'xx' (id, a)"},
				{"1\t\xe9\n2\t3\n", " CHARACTER SET latin1 (@id, @a) SET id = @id * 3, a = CONCAT(@a, @id), n = 9"},
			} {
				w.alike(file(t, load[0])+"INTO TABLE "+table+load[1], "SELECT * FROM "+table, "DELETE FROM "+table)
			}
			w.alike("TRUNCATE "+table, file(t, "a\nb\nc\n")+"INTO TABLE "+table+" (a)", "SELECT LAST_INSERT_ID()",
				file(t, "2\tx\n9\ty\n")+"REPLACE INTO TABLE "+table+" (id, a)", "SELECT * FROM "+table, "DELETE FROM "+table)
		}
		w.alike(file(t, "é\nE\nü\nx\n")+"INTO TABLE names", "SELECT * FROM names WHERE name IN ('e', 'U')")

		c := g.connect()
		c.exec("SET @@character_set_database = binary", file(t, "ñ\n")+"INTO TABLE names")
		c.expect("ñ binary", "SELECT name, @@character_set_database FROM names WHERE name = 'ñ'")
		c.exec("USE " + g.name)
		c.expect("0", "SELECT @@character_set_database = 'binary'")

		random := rand.New(rand.NewPCG(*seed, 0))
		for range 40 {
			var text string
			for range 60 {
				text += []string{",", ",", "\"", "\"", "\\", "\r\n", "\r", "N", "NULL", "a"}[random.IntN(10)]
			}
			w.alike(file(t, text)+"INTO TABLE t"+csv+"(@a, @b) SET a = @a, b = IFNULL(@b, '-'), id = 1 + CRC32(CONCAT_WS(' ', @a, @b)) % 100000", "SELECT * FROM t", "DELETE FROM t")
		}
	})
}

func TestLoadDataIsAtomic(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, "t: {key: id, algorithm: mod}").serve()
		c := g.connect()
		c.exec("CREATE TABLE t (id INT PRIMARY KEY, text TEXT, n TINYINT)")
		var lines strings.Builder
		for i := range 5000 {
			fmt.Fprintf(&lines, "%d\t%0300d\t1\n", i, i)
		}
		raw := g.raw() // the driver would hang up after an error
		begin := func(text string) {
			raw.send(3, []byte("LOAD DATA LOCAL INFILE 'x' REPLACE INTO TABLE t"))
			equal(t, string(raw.read()), "\xfbx")
			raw.write([]byte(text))
		}
		fails := func(text, reason string) {
			begin(text)
			raw.write()
			mentions(t, wire.ParseError(raw.read()), reason)
		}
		fails(lines.String()+"5000\t\t999\n"+lines.String(), "at row 5001")
		c.expect("0", "SELECT COUNT(*) FROM t")
		g.connect("multiStatements=true").exec("BEGIN; " + file(t, lines.String()) + "INTO TABLE t; DELETE FROM t WHERE id < 999; COMMIT")
		_, _ = raw.query("BEGIN") // the count tells
		_, _ = raw.query("DELETE FROM t WHERE id = 999")
		fails(lines.String()+"x\t\t1\n", "at row 5001")
		_, _ = raw.query("COMMIT")
		c.expect("4000", "SELECT COUNT(*) FROM t")

		begin(lines.String())
		raw.Close()
		c.sees("4000", "SELECT COUNT(*) FROM t FOR UPDATE")
	})
}
