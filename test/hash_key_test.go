package test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// contracting has characters that MariaDB's uca1400 weighs together with their neighbours, and some that it folds or ignores.
var contracting = []string{
	"l", "L", "·", "\u0387", "и", "И", "й", "\u0306", "\u0301", " ", "a", "Á", "ß", "ss", "เ", "ก", "ข", "ا", "\u0653", "آ",
	"\u0fb2", "\u0f71", "\u0f80", "\u0f72", "\u0f77", "\u0cc6", "\u0cc2", "\u0cd5", "\u0ccb",
}

func TestHashKeysInFurtherCollations(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		names := []string{"latin1_bin", "utf8mb4_0900_as_cs"}
		if s.flavor == sandbox.MariaDB {
			names = []string{
				"latin1_bin", "utf8mb4_uca1400_ai_ci", "utf8mb3_uca1400_ai_ci", "utf8mb4_uca1400_as_cs", "utf8mb4_uca1400_nopad_ai_ci",
				"utf8mb4_nopad_bin", "utf8mb4_general_nopad_ci", "utf8mb4_unicode_520_nopad_ci", "latin1_swedish_nopad_ci",
			}
		}
		g := s.cluster(t, strings.Join(names, ": {key: k, algorithm: hash}\n")+": {key: k, algorithm: hash}").serve()
		proxy, oracle := g.connect(), connect(t, g.oracleDSN())
		for _, name := range names {
			random, letters := rand.New(rand.NewPCG(7, 8)), contracting
			if strings.HasPrefix(name, "latin1") {
				letters = strings.Split("aAéÉ€ßy~ ·", "")
			}
			var keys, rows []string
			for n := range 500 {
				var key string
				for range random.IntN(5) {
					key += letters[random.IntN(len(letters))]
				}
				keys, rows = append(keys, key), append(rows, fmt.Sprintf("(%d, '%s')", n, key))
			}
			for _, c := range []*client{proxy, oracle} {
				c.exec(fmt.Sprintf("CREATE TABLE %s (n INT, k VARCHAR(8) COLLATE %[1]s)", name), "INSERT INTO "+name+" VALUES "+strings.Join(rows, ", "))
			}
			g.checkPredicate(name, name)
			queries := []string{"SELECT a.n, b.n FROM " + name + " a JOIN " + name + " b ON a.k = b.k WHERE a.n < 100 ORDER BY 1, 2"}
			for _, key := range keys[:15] {
				queries = append(queries, "SELECT n FROM "+name+" WHERE k = '"+key+"' ORDER BY n")
			}
			for _, query := range queries {
				proxy.expect(oracle.text(query), query)
			}
		}
	})
}

func TestHashKeysOfMariaDBsPackedTypes(t *testing.T) {
	t.Parallel()
	const tables = "u: {key: k, algorithm: hash}\nsix: {key: k, algorithm: hash}\nfour: {key: k, algorithm: hash}"
	g, ops := sites[1].start(t).growing(t, tables)
	w := g.twin()
	random := rand.New(rand.NewPCG(9, 10))
	uuid := func() string { // of versions 1 and 4, which MariaDB stores in different orders
		return fmt.Sprintf("%08x-%04x-%d%03x-a%03x-%012x",
			random.Uint32(), random.IntN(1<<16), 1+3*random.IntN(2), random.IntN(1<<12), random.IntN(1<<12), random.IntN(1<<20)<<16)
	}
	w.agree("CREATE TABLE u (n INT, k UUID, PRIMARY KEY (k))", "CREATE TABLE six (n INT AUTO_INCREMENT PRIMARY KEY, k INET6)",
		"CREATE TABLE four (n INT, k INET4 PRIMARY KEY)",
		"INSERT INTO six VALUES (100, NULL), (101, '::'), (102, '::ffff:1.2.3.4')")
	for n := range 24 {
		key := uuid()
		digits := strings.ReplaceAll(key, "-", "")
		spellings := []string{
			"'" + key + "'", "'" + strings.ToUpper(digits) + "'", "X'" + digits + "'", "'" + digits[:2] + "-" + digits[2:] + "'",
			"CONCAT('" + key + "')", "UNHEX('" + digits + "')",
		}
		w.agree(fmt.Sprintf("INSERT INTO u VALUES (%d, %s)", n, spellings[n%len(spellings)]), fmt.Sprintf("SELECT n FROM u WHERE k = %s", spellings[n/4]),
			fmt.Sprintf("INSERT INTO six VALUES (%d, '2001:DB8::%[1]d')", n+1), fmt.Sprintf("SELECT n FROM six WHERE k = '2001:db8:0::0%d'", n+1),
			fmt.Sprintf("INSERT INTO four VALUES (%d, '10.0.%[1]d.0')", n), fmt.Sprintf("SELECT n FROM four WHERE k IN ('10.0.%d.0', X'0a000100') ORDER BY n", n))
		g.connect().expect(fmt.Sprint(n), "SELECT n FROM u WHERE k = ?", key)
	}
	reads := []string{
		"SELECT * FROM u ORDER BY k", "SELECT MIN(k), MAX(k), COUNT(DISTINCT k) FROM u", "SELECT k, COUNT(*) FROM six GROUP BY k ORDER BY k",
		"SELECT * FROM four ORDER BY k DESC LIMIT 5",
		"SELECT a.n, b.n FROM u a JOIN u b USING (k) ORDER BY 1", "SELECT u.k, six.k FROM u JOIN six USING (n) ORDER BY n", "SELECT n FROM six WHERE k IS NULL",
	}
	w.agree("UPDATE u SET k = '"+uuid()+"' WHERE n = 3", "UPDATE six SET k = CONCAT('fe80::', n) WHERE n < 9",
		"INSERT INTO u SELECT n + 100, k FROM u WHERE n = 4")
	w.agree(reads...)
	g.connect().planSays("SELECT n FROM u WHERE k = '"+uuid()+"'", "direct")
	ops.expect("", "CHECK SHARDS")
	ops.exec("RESHARD START")
	ops.completesMove()
	w.agree(reads...)
	ops.exec("INSERT INTO u VALUES (200, UUID()), (201, UUID()), (202, SYS_GUID())")
	ops.expect("", "CHECK SHARDS")
}
