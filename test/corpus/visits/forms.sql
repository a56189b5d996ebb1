-- Forms that the servers take and the proxy's parser does not.

-- case: form-tableless-block
SELECT 7 AS n FROM DUAL WHERE 1 GROUP BY n HAVING n > (SELECT MAX(guests) FROM visits);
SELECT id FROM badges b WHERE EXISTS (SELECT 1 FROM DUAL WHERE b.tier > 1 HAVING b.id < 4);

-- case: form-window-without-from
-- only: mysql
SELECT SUM((SELECT MAX(tier) FROM badges)) OVER w WINDOW w AS ();

-- case: form-odbc-join-in-a-list
SELECT l.id, v.id, b.id FROM ledger l, { OJ visits v LEFT OUTER JOIN badges b ON v.guests = b.id AND b.tier > 1 } WHERE l.id = 2;

-- case: form-names-that-the-parser-reserves
-- ordered
SELECT tier AS until, id array FROM badges ilike ORDER BY until DESC, ilike.id;

-- case: form-names-that-mysql-reserves
-- only: mariadb
-- ordered
SELECT guests AS groups, COUNT(*) AS rank, MAX(id) AS window FROM visits lateral GROUP BY groups HAVING window > 1 ORDER BY rank, window DESC;
SELECT window, of FROM (SELECT id AS window, tier AS of FROM badges) row JOIN visits ON window = guests WHERE window > 1;

-- case: form-casts
SELECT CAST(guests AS NCHAR(3)), CAST(town AS CHAR ASCII), CONVERT(town, CHAR(2) CHARACTER SET latin1) FROM visits;

-- case: form-casts-of-mariadb
-- only: mariadb
-- ordered
SELECT CAST(guests AS INT), CONVERT(id, INTEGER), CAST(id AS DOUBLE(5, 2)) FROM visits ORDER BY CAST(town AS VARCHAR(2)), id;
SELECT COLUMN_GET(COLUMN_CREATE('t', tier AS INT, 'i', id), 't' AS CHAR(3)) FROM badges;

-- case: form-escape-by-a-value
-- args: ["o!_%", "!"]
SELECT id FROM visits WHERE town NOT LIKE ? ESCAPE ?;
SELECT id FROM visits WHERE CONCAT(town, '_') LIKE 'oslo!_' ESCAPE CHAR(33);

-- case: form-percentiles
-- only: mariadb
SELECT id, PERCENTILE_DISC(0.5) WITHIN GROUP (ORDER BY guests DESC) OVER (PARTITION BY town) FROM visits WHERE id > 1;
SELECT DISTINCT PERCENTILE_CONT(0.25) WITHIN GROUP (ORDER BY tier) OVER () AS quartile FROM badges;

-- case: form-window-arguments
-- only: mariadb
SELECT id, NTH_VALUE(id, guests) OVER (ORDER BY id), NTILE(1 + 1) OVER (ORDER BY id), LEAD(id, guests) OVER (ORDER BY id) FROM visits;
SELECT id, SUM(tier) OVER (ORDER BY id ROWS 1 PRECEDING EXCLUDE NO OTHERS), LAST_VALUE(id, tier) FROM badges;

-- case: form-json-list-with-order
-- only: mariadb
SELECT JSON_ARRAYAGG(id ORDER BY guests DESC, id), JSON_ARRAYAGG(DISTINCT guests ORDER BY guests LIMIT 2) FROM visits;
SELECT town, JSON_OBJECT('ids', JSON_ARRAYAGG(id ORDER BY id DESC)), COUNT(*) FROM visits GROUP BY town;
SELECT JSON_LENGTH(JSON_ARRAYAGG(DISTINCT town)) FROM visits WHERE town IS NOT NULL;

-- case: form-standard-limit
-- only: mariadb
-- ordered
SELECT id FROM visits WHERE id > 1 ORDER BY guests DESC, id OFFSET 1 ROWS FETCH NEXT 2 ROWS ONLY;
-- ordered
-- args: [1, 3]
SELECT v.id, tier FROM visits v LEFT JOIN badges b ON b.id = guests ORDER BY v.id OFFSET ? ROWS FETCH FIRST ? ROWS ONLY;
-- ordered
SELECT id FROM visits ORDER BY id DESC OFFSET 3 ROWS;
SELECT id FROM visits ORDER BY id FETCH FIRST ROW ONLY;
SELECT id FROM visits ORDER BY guests FETCH FIRST 2 ROWS WITH TIES;
SELECT guests, COUNT(*) FROM visits GROUP BY guests OFFSET 1 ROW FETCH FIRST 1 ROW ONLY;
SELECT COUNT(*) FROM (SELECT 1 FROM visits v JOIN badges b ON b.id = guests WHERE tier > 1 FETCH FIRST 3 ROWS ONLY) few;

-- case: form-standard-limit-in-a-view
-- only: mariadb
CREATE VIEW busiest AS SELECT id FROM visits ORDER BY guests DESC FETCH FIRST 1 ROWS WITH TIES;
SELECT * FROM busiest;
DROP VIEW busiest;

-- case: form-rows-as-a-table
-- only: mariadb
WITH wanted (id) AS (VALUES (1), (3), ((SELECT MAX(id) FROM badges))) SELECT town FROM visits JOIN wanted USING (id);
SELECT id FROM visits WHERE guests IN (VALUES (1), (3));
INSERT INTO badges SELECT id + 10, guests FROM visits UNION ALL VALUES (30, 1), (31, 2);

-- case: form-shared-lock-with-options
-- only: mariadb
SELECT id FROM visits LOCK IN SHARE MODE SKIP LOCKED;
SELECT v.id FROM visits v JOIN badges b ON b.id = guests LOCK IN SHARE MODE WAIT 5;

-- case: form-cycle
-- only: mariadb
WITH RECURSIVE walk (n) AS (SELECT 2 UNION ALL SELECT tier FROM walk JOIN badges ON id = n) CYCLE n RESTRICT SELECT n FROM walk;

-- case: form-old-spellings
-- only: mariadb
SELECT id, \N, VALUE(tier) FROM badges WHERE id = \N OR id <=> \N OR tier > 2;
SELECT b.id FROM badges = b NATURAL STRAIGHT_JOIN visits = v;

-- case: form-options-that-conflict
-- error
SELECT DISTINCT ALL tier FROM badges;
