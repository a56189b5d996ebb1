-- A database with the values that a dump is most likely to damage.
SET NAMES utf8mb4;
CREATE TABLE products (
  id INT AUTO_INCREMENT PRIMARY KEY,
  sku VARCHAR(20) NOT NULL UNIQUE,
  price DECIMAL(30,10) NOT NULL,
  tags SET('new', 'sale'),
  details JSON
);
CREATE TABLE customers (
  id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
  name VARCHAR(80) NOT NULL COMMENT 'as it''s written',
  town VARCHAR(40) CHARACTER SET latin1,
  portrait BLOB,
  flags BIT(9),
  name_length INT AS (CHAR_LENGTH(name)) STORED,
  KEY (name)
) CHARACTER SET utf8mb4;
CREATE TABLE orders (
  id BIGINT AUTO_INCREMENT PRIMARY KEY,
  customer_id BIGINT UNSIGNED NOT NULL,
  product_id INT NOT NULL,
  number INT NOT NULL,
  weight DOUBLE,
  state ENUM('open', 'paid') NOT NULL DEFAULT 'open',
  placed TIMESTAMP(6) NULL,
  UNIQUE KEY (customer_id, number),
  FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE,
  FOREIGN KEY (product_id) REFERENCES products (id),
  CHECK (number > 0)
);
CREATE TABLE accounts (email VARCHAR(80) PRIMARY KEY, token BINARY(16) NOT NULL UNIQUE, born DATE);
CREATE TABLE settings (name VARCHAR(20) PRIMARY KEY, value TEXT);
-- A dump goes by the alphabet, so these come before the tables that they refer to.
CREATE TABLE items (
  id INT AUTO_INCREMENT PRIMARY KEY,
  order_id BIGINT,
  serial_number VARCHAR(20) NOT NULL UNIQUE,
  FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE
);
CREATE TABLE item_notes (id INT PRIMARY KEY, item_id INT NOT NULL, FOREIGN KEY (item_id) REFERENCES items (id));
CREATE TABLE addresses (id INT PRIMARY KEY, customer_id BIGINT UNSIGNED NOT NULL, FOREIGN KEY (customer_id) REFERENCES customers (id));
CREATE TABLE complaints (
  id INT PRIMARY KEY,
  order_id BIGINT,
  setting VARCHAR(20),
  CONSTRAINT about FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE SET NULL,
  FOREIGN KEY (setting) REFERENCES settings (name) ON UPDATE CASCADE
);
CREATE TABLE nothing_yet (id INT PRIMARY KEY);
CREATE VIEW paid_orders AS SELECT id, customer_id FROM orders WHERE state = 'paid';

INSERT INTO products (sku, price, tags, details) VALUES
  ('tea', 12345678901234567890.0123456789, 'new,sale', '{"leaves": [1, 2.5, "绿"]}'),
  ('cup', -0.0000000001, '', NULL),
  ('pot', 0, NULL, '"a \\"quoted\\" word"');
INSERT INTO customers (id, name, town, portrait, flags)
  WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 200)
  SELECT i, CONCAT('O''Neil \\ "😀"; -- /* \n', i), IF(i % 3, 'Zürich', NULL), CONCAT(X'00275C0A0D1AFF', UNHEX(SHA2(i, 256))), i FROM n;
SET sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO');
INSERT INTO customers (id, name, portrait) VALUES (0, '', '');
SET time_zone = '+05:30';
INSERT INTO orders (customer_id, product_id, number, weight, state, placed)
  SELECT c.id, p.id, p.id * 3 + k.id, c.id / 7e0, 1 + c.id % 2, '2024-02-29 23:59:59.999999' + INTERVAL c.id HOUR
  FROM customers c, products p, products k WHERE c.id > 0;
INSERT INTO accounts SELECT CONCAT('Zoë', id, '@example.com'), UNHEX(LEFT(SHA2(id, 256), 32)), '1999-12-31' + INTERVAL id DAY FROM customers;
INSERT INTO settings SELECT CONCAT('setting', id), REPEAT('long ', id * 500) FROM customers WHERE id < 20;
INSERT INTO items SELECT id, IF(id % 50 = 2, NULL, id), CONCAT('s-', id) FROM orders WHERE id <= 600;
INSERT INTO item_notes SELECT id, id FROM items WHERE id % 3 = 0 AND order_id IS NOT NULL OR id IN (1, 4, 7, 10);
INSERT INTO addresses SELECT 1000 - id, id FROM customers WHERE id > 0;
INSERT INTO complaints SELECT id, 7 * id, IF(id % 2, 'setting3', NULL) FROM customers WHERE id BETWEEN 1 AND 150;
