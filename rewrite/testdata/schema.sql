CREATE TABLE customers (id BIGINT PRIMARY KEY, name VARCHAR(40) NOT NULL, KEY (name));
CREATE TABLE orders (id BIGINT PRIMARY KEY AUTO_INCREMENT, customer_id BIGINT NOT NULL, total BIGINT NOT NULL, KEY (customer_id));
CREATE TABLE invoices (id BIGINT PRIMARY KEY, amount BIGINT NOT NULL, KEY (amount));
CREATE TABLE accounts (email VARCHAR(40) PRIMARY KEY, id BIGINT NOT NULL, KEY (id));
CREATE TABLE clicks (id BIGINT NOT NULL, customer_id BIGINT NOT NULL, PRIMARY KEY (id, customer_id), KEY (customer_id));
CREATE TABLE parcels (order_id BIGINT NOT NULL, customer_id BIGINT NOT NULL, PRIMARY KEY (order_id, customer_id), KEY (customer_id));
CREATE TABLE products (id BIGINT PRIMARY KEY, sku VARCHAR(40) NOT NULL, KEY (sku));
CREATE TABLE audit (id BIGINT PRIMARY KEY);

CREATE VIEW big_orders (id, buyer, total) AS select `orders`.`id` AS `id`,`orders`.`customer_id` AS `buyer`,`orders`.`total` AS `total` from `orders` where (`orders`.`total` > 100);
CREATE VIEW spending (customer_id, spent) AS select `orders`.`customer_id` AS `customer_id`,sum(`orders`.`total`) AS `spent` from `orders` group by `orders`.`customer_id`;

CREATE FUNCTION twice(n INT) RETURNS INT RETURN 2 * n;
CREATE PROCEDURE note(n INT) INSERT INTO audit VALUES (n);
CREATE PROCEDURE christen(called VARCHAR(40), who BIGINT) UPDATE customers SET name = called WHERE id = who;
