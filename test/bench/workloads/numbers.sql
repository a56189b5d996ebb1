-- The numbers from 1 to @rows, at most a million, from which the workloads make their rows.
-- They use CRC32 of some multiple of one as a random number that is the same in every run.
CREATE TEMPORARY TABLE numbers (n INT PRIMARY KEY)
WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 999)
SELECT 1000 * a.n + b.n + 1 AS n FROM d a, d b WHERE 1000 * a.n + b.n < @rows ORDER BY 1;
