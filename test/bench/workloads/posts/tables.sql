-- A forum with @rows posts. Each table is sharded by its own id, so no two are co-located.
CREATE TABLE teams (id INT PRIMARY KEY, name VARCHAR(30) NOT NULL);
INSERT INTO teams SELECT n, CONCAT('Team ', n) FROM numbers WHERE n <= @rows DIV 100;

CREATE TABLE authors (id INT PRIMARY KEY, team_id INT NOT NULL, kind INT NOT NULL, name VARCHAR(30) NOT NULL);
INSERT INTO authors SELECT n, 1 + CRC32(n * 3) % (@rows DIV 100), CRC32(n * 5) % 50, CONCAT('Author ', n) FROM numbers WHERE n <= @rows DIV 10;

CREATE TABLE topics (id INT PRIMARY KEY, name VARCHAR(30) NOT NULL);
INSERT INTO topics SELECT n, CONCAT('Topic ', n) FROM numbers WHERE n <= @rows DIV 10;

-- One post in ten has no topic. No two were made at the same time, so a page has one right answer.
CREATE TABLE posts (id INT PRIMARY KEY, author_id INT NOT NULL, topic_id INT, made DATETIME NOT NULL, score INT NOT NULL, title VARCHAR(60) NOT NULL);
INSERT INTO posts
SELECT n, 1 + CRC32(n * 7) % (@rows DIV 10), IF(CRC32(n * 11) % 10 = 0, NULL, 1 + CRC32(n * 13) % (@rows DIV 10)),
  '2022-01-01' + INTERVAL n * 60 + CRC32(n * 17) % 60 SECOND, CRC32(n * 19) % 100, CONCAT('On ', MD5(n))
FROM numbers;

-- About two posts in five have a vote.
CREATE TABLE votes (id INT PRIMARY KEY, post_id INT NOT NULL);
INSERT INTO votes SELECT n, 1 + CRC32(n * 23) % @rows FROM numbers WHERE n <= @rows DIV 2;
