-- A page, with authors and topics
SELECT p.id, p.title, p.made, a.name AS author, t.name AS topic
FROM posts p JOIN authors a ON a.id = p.author_id JOIN topics t ON t.id = p.topic_id
ORDER BY p.made DESC LIMIT 20;

-- A page, with authors and their teams
SELECT p.id, p.title, p.made, a.name AS author, t.name AS team
FROM posts p JOIN authors a ON a.id = p.author_id JOIN teams t ON t.id = a.team_id
ORDER BY p.made DESC LIMIT 20;

-- A page, through LEFT JOINs
SELECT p.id, p.title, p.made, a.name AS author, t.name AS topic
FROM posts p LEFT JOIN authors a ON a.id = p.author_id LEFT JOIN topics t ON t.id = p.topic_id
ORDER BY p.made DESC LIMIT 20;

-- A page, with an EXISTS
SELECT p.id, p.title, p.made, a.name AS author
FROM posts p JOIN authors a ON a.id = p.author_id
WHERE EXISTS (SELECT 1 FROM votes v WHERE v.post_id = p.id)
ORDER BY p.made DESC LIMIT 20;

-- One row to one row
SELECT p.title, a.name FROM posts p JOIN authors a ON a.id = p.author_id WHERE p.id = 4321;

-- The join's equality in each arm of an OR
SELECT COUNT(*), SUM(p.score)
FROM posts p, authors a
WHERE (a.id = p.author_id AND a.kind = 1 AND p.score < 5) OR (a.id = p.author_id AND a.kind = 2 AND p.score > 90);

-- A count for each row of a LEFT JOIN
SELECT a.id, COUNT(p.id) AS posts
FROM authors a LEFT JOIN posts p ON p.author_id = a.id
GROUP BY a.id ORDER BY posts DESC, a.id LIMIT 20;
