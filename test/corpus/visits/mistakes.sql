-- Statements that the proxy would refuse, and that a server rejects anyway.

-- case: mistake-key-under-two-names
-- error
UPDATE badges a, badges b SET a.id = 50, b.tier = 0;

-- case: mistake-delete-from-join-view
CREATE VIEW paired AS SELECT v.id, tier FROM visits v JOIN badges b ON b.id = guests;
-- error
DELETE FROM paired;
DROP VIEW paired;

-- case: mistake-unknown-column-beside-match
-- error
SELECT no_such_column FROM visits WHERE MATCH (town) AGAINST ('oslo');
