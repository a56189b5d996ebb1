-- case: group-name-is-alias-and-column
SELECT guests DIV 2 AS guests, COUNT(*) FROM visits GROUP BY guests;

-- case: group-name-is-in-two-tables-and-selected
SELECT b.id, COUNT(*) FROM visits v JOIN badges b ON b.tier = v.guests GROUP BY id HAVING COUNT(*) > 0;

-- case: group-name-is-in-two-tables-and-starred
SELECT b.*, COUNT(*) FROM visits v JOIN badges b ON b.tier = v.guests GROUP BY id, tier;

-- case: group-name-is-in-two-tables-and-an-alias
SELECT v.guests AS id, COUNT(*) FROM visits v JOIN badges b ON b.id = v.id GROUP BY id;

-- case: derived-table-groups-by-ambiguous-name
SELECT * FROM (SELECT v.guests AS id, COUNT(*) AS n FROM visits v JOIN badges b ON b.id = v.id GROUP BY id) d;

-- case: order-expression-prefers-derived-column
-- ordered
SELECT id, -guests AS guests FROM (SELECT id, guests FROM visits) d ORDER BY guests + 0, id;

-- case: order-name-prefers-alias
-- ordered
SELECT id, -guests AS guests FROM (SELECT id, guests FROM visits) d ORDER BY guests, id;

-- case: order-by-alias-inside-subquery
-- ordered
SELECT id, -guests AS g FROM visits ORDER BY (SELECT g + 1), id;

-- case: position-after-star-of-derived-table
-- ordered
SELECT * FROM (SELECT guests, id FROM visits) d ORDER BY 1 DESC, 2;

-- case: distinct-star-of-derived-table
-- ordered
SELECT DISTINCT * FROM (SELECT guests, town FROM visits) d ORDER BY town, guests;

-- case: position-after-star-with-using
-- ordered
SELECT * FROM (SELECT tier, id FROM badges) b JOIN visits USING (id) ORDER BY 1 DESC;

-- case: bare-name-after-right-join-using
SELECT id, tier FROM badges RIGHT JOIN visits USING (id) WHERE id = 5;

-- case: bare-name-after-natural-join
SELECT id, tier FROM visits NATURAL LEFT JOIN badges WHERE id = 5 OR tier = 9;

-- case: derived-column-named-by-its-literal
SELECT id FROM badges WHERE EXISTS (SELECT 1 FROM (SELECT 'id') d JOIN visits v ON v.guests = 3 WHERE tier = 9);

-- case: literal-named-column-hides-outer-key
SELECT id FROM badges WHERE EXISTS (SELECT 1 FROM (SELECT 'tier') d WHERE tier = 'tier');

-- case: cte-read-once-with-column-list
WITH v (n, k) AS (SELECT guests, id FROM visits) SELECT n FROM v WHERE k = 4;

-- case: cte-read-once-joined-by-key
-- ordered
WITH v AS (SELECT id, guests FROM visits WHERE guests > 1) SELECT v.guests, b.tier FROM v JOIN badges b USING (id) ORDER BY b.id;

-- case: cte-read-once-by-one-read-twice
WITH v AS (SELECT id FROM visits), w AS (SELECT id FROM v) SELECT a.id, b.id FROM w a, w b WHERE a.id = 1;

-- case: cte-with-limit-keeps-its-rows
WITH v AS (SELECT id FROM visits ORDER BY id LIMIT 2) SELECT * FROM v WHERE id = 3;

-- case: subquery-names-outer-derived-column
SELECT d.k FROM (SELECT id AS k FROM visits) d WHERE EXISTS (SELECT 1 FROM badges WHERE id = k AND tier < 9);

-- case: row-subquery-groups-by-aliases
SELECT id FROM badges WHERE (id, tier) IN (SELECT id AS id, guests AS tier FROM visits GROUP BY id, tier);

-- case: outer-count-in-subquery-under-having
SELECT guests FROM visits GROUP BY guests HAVING (SELECT id FROM badges WHERE tier = COUNT(*)) = 2;

-- case: union-ordered-by-a-table
-- error
SELECT id FROM visits UNION SELECT id FROM badges ORDER BY badges.id;

-- case: lateral-table-on-the-key
-- only: mysql
SELECT v.id, l.n FROM visits v LEFT JOIN LATERAL (SELECT COUNT(*) AS n FROM badges b WHERE b.id = v.id) l ON TRUE;

-- case: lateral-table-off-the-key
-- only: mysql
SELECT v.id, l.id FROM visits v, LATERAL (SELECT id FROM badges WHERE tier >= guests ORDER BY tier LIMIT 1) l;

-- case: derived-table-names-outer-block
-- only: mysql
SELECT id, (SELECT SUM(t) FROM (SELECT tier AS t FROM badges WHERE tier <= guests) d) FROM visits;

-- case: group-by-bit
SELECT paid, perks, COUNT(*) FROM visits GROUP BY paid, perks;

-- case: view-with-rollup-of-expressions
CREATE OR REPLACE VIEW rolled AS SELECT guests + 1 AS g, town, SUM(id) * 2 AS n FROM visits GROUP BY g, town WITH ROLLUP;
SELECT n FROM rolled;
DROP VIEW rolled;

-- case: view-has-no-index
CREATE OR REPLACE VIEW hinted AS SELECT * FROM badges;
-- error
SELECT COUNT(*) FROM hinted h FORCE INDEX (PRIMARY);
SELECT COUNT(*) FROM hinted PARTITION (p0);
-- error
SELECT COUNT(*) FROM hinted USE INDEX ();
DROP VIEW hinted;

-- case: view-literals-yield-to-a-column
SET NAMES utf8mb4 COLLATE utf8mb4_bin;
CREATE OR REPLACE VIEW named AS SELECT id, IF(id < 2, 'OSLO', 'oslo') AS place FROM badges;
SET NAMES utf8mb4 COLLATE utf8mb4_general_ci;
SELECT COUNT(*) FROM named n JOIN visits v ON v.town = n.place;
SELECT place, COUNT(*) FROM named GROUP BY place;
DROP VIEW named;

-- case: generated-columns-read-in-gathered-updates
CREATE TABLE copies (id INT PRIMARY KEY, a INT, kept INT, stored_twice INT AS (a * 2) STORED, thrice INT AS (a * 3) VIRTUAL);
INSERT INTO copies (id, a) VALUES (1, 1), (2, 2), (3, 3), (4, 4);
UPDATE copies SET a = a + 10, kept = stored_twice * 1000 + thrice ORDER BY a DESC LIMIT 2;
SELECT * FROM copies;
UPDATE copies c JOIN badges b ON b.tier = c.id SET a = a + 10, kept = stored_twice * 1000 + thrice;
SELECT * FROM copies;
DROP TABLE copies;

-- case: padded-char-in-gathered-write-without-key
CREATE TABLE copies (id INT, code CHAR(5), n INT);
INSERT INTO copies VALUES (1, 'a', 1), (2, '', 2), (3, 'c', 3);
SET sql_mode = 'PAD_CHAR_TO_FULL_LENGTH';
DELETE FROM copies ORDER BY n LIMIT 2;
SELECT n FROM copies;
DROP TABLE copies;

-- case: upsert-uses-the-querys-columns
INSERT INTO badges SELECT id, guests FROM visits ON DUPLICATE KEY UPDATE tier = tier + guests;
SHOW WARNINGS;
INSERT INTO badges (tier, id) SELECT d.n, d.guests FROM (SELECT guests, COUNT(*) AS n FROM visits GROUP BY guests) d ON DUPLICATE KEY UPDATE tier = d.n;
INSERT INTO ledger SELECT v.id, v.guests FROM visits v ON DUPLICATE KEY UPDATE amount = IF(v.guests > 1, v.guests, amount);

-- case: upsert-from-groups-sees-no-source
INSERT INTO badges SELECT tier, COUNT(*) FROM badges b GROUP BY b.tier ON DUPLICATE KEY UPDATE badges.tier = badges.tier + VALUES(tier);
