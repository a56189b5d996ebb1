ALTER TABLE authors ADD INDEX (team_id);
ALTER TABLE posts ADD INDEX (made), ADD INDEX (author_id), ADD INDEX (topic_id);
ALTER TABLE votes ADD INDEX (post_id);
